/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/watchdog.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "usnic/log.h"

int watchdog_open(struct watchdog *watchdog)
{
	watchdog->fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (watchdog->fd >= 0)
		return 0;

	int error = errno;

	return log_error(-error, DOMAIN, "cannot make a timer: %s", fi_strerror(error));
}

void watchdog_close(struct watchdog *watchdog)
{
	watchdog_stop(watchdog);
	close(watchdog->fd);
}

void watchdog_wind(struct watchdog *watchdog, uint64_t now)
{
	uint64_t expiry = now + WATCHDOG_PERIOD;
	const struct itimerspec timer = { .it_value = { (time_t)(expiry / SEC),
							(long)(expiry % SEC) } };

	atomic_store_explicit(&watchdog->expiry, expiry, memory_order_relaxed);
	timerfd_settime(watchdog->fd, TFD_TIMER_ABSTIME, &timer, NULL);
}
