/* SPDX-License-Identifier: BSD-2-Clause */
/* Mode bits and memory registration, whose rules changed with API 1.5. */
#include <rdma/fi_errno.h>

#include "usnic/info/info.h"
#include "usnic/info/match.h"

#define LEGACY_MR_MODES (API_MR_BASIC | API_MR_SCALABLE)
#define BASIC_BEHAVIOUR (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY)

static uint64_t offered_modes(const struct fi_info *asked)
{
	return asked->mode | asked->rx_attr->mode;
}

/* The prefix is one mode for both sides, so a side that lists its own modes must list it too. */
static bool offers_prefix(const struct fi_info *asked)
{
	uint64_t tx = asked->tx_attr->mode ? asked->tx_attr->mode : asked->mode;
	uint64_t rx = asked->rx_attr->mode ? asked->rx_attr->mode : asked->mode;

	return tx & rx & FI_MSG_PREFIX;
}

static void match_before_1_5(const struct fi_info *asked, struct duties *duties,
			     struct refusal *refusal)
{
	int mr_mode = asked->domain_attr->mr_mode;

	if (mr_mode && mr_mode != API_MR_BASIC)
		refuse(refusal, "domain_attr->mr_mode must be UNSPEC or BASIC before API 1.5");
	if (offered_modes(asked) && !(offered_modes(asked) & API_LOCAL_MR))
		refuse(refusal, "mode lacks FI_LOCAL_MR, which is required before API 1.5");
	if (asked->addr_format == FI_ADDR_STR)
		refuse(refusal, "addr_format FI_ADDR_STR needs API 1.5");
	duties->mode |= API_LOCAL_MR;
	duties->mr_mode = API_MR_BASIC;
}

static void match_from_1_5(int required, const struct fi_info *asked, struct duties *duties,
			   struct refusal *refusal)
{
	int mr_mode = asked->domain_attr->mr_mode;
	bool offers_local_mr = offered_modes(asked) & API_LOCAL_MR;
	uint64_t legacy_duty = required & FI_MR_LOCAL ? API_LOCAL_MR : 0;

	if (mr_mode == API_MR_SCALABLE) {
		if (required)
			refuse(refusal,
			       "domain_attr->mr_mode is SCALABLE, but buffers need registering");
		duties->mr_mode = mr_mode;
	} else if (mr_mode == API_MR_BASIC || (!mr_mode && offers_local_mr)) {
		if (legacy_duty && !offers_local_mr)
			refuse(refusal, "mode lacks FI_LOCAL_MR, which FI_MR_BASIC needs here");
		duties->mode |= legacy_duty;
		duties->mr_mode = mr_mode;
	} else if (mr_mode & LEGACY_MR_MODES) {
		refuse(refusal, "domain_attr->mr_mode joins BASIC or SCALABLE with other bits");
	} else {
		int missing = required & ~(mr_mode | (offers_local_mr ? FI_MR_LOCAL : 0));

		if (missing)
			refuse(refusal, "domain_attr->mr_mode lacks%s%s",
			       missing & FI_MR_LOCAL ? " FI_MR_LOCAL" : "",
			       missing & FI_MR_ALLOCATED ? " FI_MR_ALLOCATED" : "");
		duties->mr_mode = required;
	}
}

int match_version_rules(uint32_t version, const struct offer *offer, const struct fi_info *asked,
			struct duties *duties, struct refusal *refusal)
{
	*duties = (struct duties){ 0 };
	if (offer->ep.msg_prefix_size && !api_before(version, 1, 1) && offers_prefix(asked))
		duties->mode = FI_MSG_PREFIX;

	if (!api_before(version, 1, 5)) {
		match_from_1_5(offer->domain.mr_mode, asked, duties, refusal);
	} else if ((asked->caps | asked->domain_attr->caps) & FI_REMOTE_COMM) {
		refuse(refusal, "caps has FI_REMOTE_COMM, which needs API 1.5");
		return -FI_EBADFLAGS;
	} else {
		match_before_1_5(asked, duties, refusal);
	}
	return is_refused(refusal) ? -FI_ENODATA : 0;
}

int info_mr_behaviour(uint32_t version, const struct fi_info *info)
{
	int mr_mode = info && info->domain_attr ? info->domain_attr->mr_mode : 0;

	if (api_before(version, 1, 5) || mr_mode == API_MR_BASIC)
		return BASIC_BEHAVIOUR;
	/* fi_getinfo sets neither bit, but an application may put them back to get that behaviour.
	 */
	return mr_mode & BASIC_BEHAVIOUR;
}
