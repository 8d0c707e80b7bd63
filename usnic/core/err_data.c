/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/err_data.h"

#include <rdma/fabric.h>
#include <stdio.h>
#include <string.h>

#include "usnic/util/base.h"

void err_data_set(struct err_data *to, const void *data, size_t size, bool is_text)
{
	if (!data)
		size = 0;
	else if (is_text)
		size = strnlen(data, MIN(size, sizeof(to->bytes) - 1));
	to->size = MIN(size, sizeof(to->bytes));
	if (to->size)
		memcpy(to->bytes, data, to->size);
	if (is_text)
		to->bytes[to->size++] = '\0';
}

void err_data_give(struct err_data *loan, bool is_text, uint32_t version, void **data, size_t *size)
{
	bool has_size = version >= FI_VERSION(1, 5);

	if (has_size && *size && *data) {
		*size = MIN(*size, loan->size);
		memcpy(*data, loan->bytes, *size);
		if (is_text && *size)
			((char *)*data)[*size - 1] = '\0';
		return;
	}
	*data = loan->size ? loan->bytes : NULL;
	if (has_size)
		*size = loan->size;
}

const char *err_data_describe(int prov_errno, const void *data, char *buf, size_t len)
{
	bool is_text = prov_errno > 0 && (prov_errno & ERR_DATA_TEXT);
	const char *text = data;

	if (!is_text || !text)
		text = fi_strerror(prov_errno > 0 ? prov_errno & ~ERR_DATA_TEXT : 0);
	if (!buf || !len)
		return text;
	if (buf != text)
		snprintf(buf, len, "%s", text);
	return buf;
}
