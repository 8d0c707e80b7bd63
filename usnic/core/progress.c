/* SPDX-License-Identifier: BSD-2-Clause */
#include "usnic/core/progress.h"

#include "usnic/core/fork.h"
#include "usnic/core/helper.h"

int progress_attach(struct usnic_domain *domain, struct engine *engine)
{
	int ret = 0;

	if (engine->reliable && !domain->helper)
		ret = helper_start(&domain->poller, &domain->helper);
	if (!ret)
		ret = fork_withhold(engine);
	if (ret || !engine->reliable)
		return ret;
	engine->polled = false;
	TAILQ_INSERT_TAIL(&domain->poller.reliable, engine, entry);
	progress_remind(domain);
	return 0;
}

void progress_detach(struct usnic_domain *domain, struct engine *engine)
{
	fork_forget(engine);
	if (engine->reliable)
		TAILQ_REMOVE(&domain->poller.reliable, engine, entry);
	poller_wake_sleepers(&domain->poller);
}

bool progress_until(struct usnic_domain *domain, bool (*done)(void *arg), void *arg,
		    uint64_t deadline)
{
	static const struct feed no_feed;
	struct poller_wait wait = {
		.feed = &no_feed, .done = done, .arg = arg, .deadline = deadline
	};

	for (;;) {
		int ret = poller_wait(&domain->poller, &wait);

		if (ret == 0 || ret == -FI_ETIMEDOUT)
			return ret == 0;
		/* With no descriptor to sleep on, the work must still get done. */
		wait.yields = ret != -FI_EINTR;
	}
}
