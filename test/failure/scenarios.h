/* SPDX-License-Identifier: BSD-2-Clause */
/* Short lives of an application, written to carry on or tidy up when a call fails. */
#ifndef TEST_FAILURE_SCENARIOS_H
#define TEST_FAILURE_SCENARIOS_H

#include <stdbool.h>

struct scenario {
	const char *name;
	const char *setting; /* such as "FI_USNIC_SHM=0" */
	void (*body)(void);
};

/* Ends with a NULL name. */
extern const struct scenario scenarios[];

/*
 * Run @scenario and close all that it opened. A call that fails is made again if it
 * @persists, and must then work. Returns false if an error ended it early. Aborts on
 * wrong data, and never returns if an operation is lost.
 */
bool scenario_run(const struct scenario *scenario, bool persists);

#endif
