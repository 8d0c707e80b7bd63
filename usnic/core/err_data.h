/* SPDX-License-Identifier: BSD-2-Clause */
/* The err_data of CQ and EQ error entries. The caller serialises calls on one loan. */
#ifndef USNIC_CORE_ERR_DATA_H
#define USNIC_CORE_ERR_DATA_H

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

#include "usnic/limits.h"

/* In a prov_errno, whose other bits repeat the error: err_data is a terminated line. */
#define ERR_DATA_TEXT (1 << 16)

struct err_data {
	size_t size;
	alignas(uint64_t) char bytes[USNIC_MAX_ERR_DATA];
};

/* Cuts what does not fit; text stays terminated. */
void err_data_set(struct err_data *to, const void *data, size_t size, bool is_text);

/*
 * Hand @loan to an application of @version: copied into its buffer if it gave one,
 * else lent. @size is not touched before API 1.5, where entries end short of it.
 */
void err_data_give(struct err_data *loan, bool is_text, uint32_t version, void **data,
		   size_t *size);

/* fi_cq_strerror() and fi_eq_strerror(). */
const char *err_data_describe(int prov_errno, const void *data, char *buf, size_t len);

#endif
