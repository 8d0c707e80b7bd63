# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# Shared by the tests that run on the VIC model.

# expect_frames CARDS LEAST LOG: so many verbose models each sent and received so many frames.
expect_frames() {
	grep -a '^vic-model: [0-9]* frames sent' "$3" | awk -v cards="$1" -v least="$2" '
		{ print; busy += $2 >= least && $5 >= least }
		END { exit busy != cards || NR != cards }' ||
		fail "$1 cards should each have carried $2 frames each way:"$'\n'"$(tail -n 30 "$3")"
}
