/* SPDX-License-Identifier: BSD-2-Clause */
/* For tests that run under vic-model. */
#ifndef TEST_VIC_CONTROL_H
#define TEST_VIC_CONTROL_H

/* Returns once the model's @event has taken effect. Exits if the model refuses it. */
void inject(const char *event);

#endif
