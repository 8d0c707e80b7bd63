/* SPDX-License-Identifier: BSD-2-Clause */
/* For tests that link the provider's code, and use core's objects as an endpoint would. */
#ifndef TEST_CORE_INSIDE_H
#define TEST_CORE_INSIDE_H

#include "test/core/rig.h"
#include "usnic/core/domain.h"

/* A rig without an AV, on the linked provider instead of the loaded one. Frees @hints. */
struct rig *inside_open(struct fi_info *hints);

int inside_setup(void **state);
#define inside_test(name) cmocka_unit_test_setup_teardown(name, inside_setup, rig_teardown)

#endif
