# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# What each MPI must pass directly on usnic.
# shellcheck source=test/mpi/lib.sh
. "${top_srcdir:?}/test/mpi/lib.sh"

expect_native_rma() {
	if [[ $mpi == mpich ]]; then
		expect_match '^MPIDI_OFI_ENABLE_RMA: 1' job.log
		expect_match '^MPIDI_OFI_ENABLE_ATOMICS: 1' job.log
	else
		expect_match 'init of component ofi returned success' job.log
	fi
}

# all_programs HOSTS RANKS_PER_HOST
all_programs() {
	local ranks=$(($1 * $2)) layout=(--hosts "$1" --per-host "$2")

	verified_job two_sided "$ranks" "${layout[@]}"
	expect_provider usnic
	verified_job threads "$ranks" "${layout[@]}"
	expect_provider usnic
	verified_job one_sided "$ranks" "${layout[@]}" --path one-sided
	expect_provider usnic
	expect_native_rma
}

# Prints how many datagrams host 2 has sent to itself since the last call.
take_local_datagrams() {
	on-host 2 nft reset counter inet tally local | awk '$1 == "packets" { print $2 }'
}

several_ranks_per_host() {
	local with without

	on-host 2 nft -f - <<-END
		table inet tally {
			counter local {}
			chain out { type filter hook output priority 0; oif lo ip protocol udp counter name local; }
		}
	END
	all_programs 2 4
	with=$(take_local_datagrams)
	FI_USNIC_SHM=0 all_programs 2 4
	without=$(take_local_datagrams)
	echo "datagrams within host 2: $with with shared memory, $without without"
	((with == 0 && without > 0)) || fail "ranks of one host did not use the link they should"
}

# run_suite MPI
run_suite() {
	mpi=$1
	start_mpi_test --hosts 4 --loss 0
	on_driver sock all_programs 4 1
	for driver in $(drivers); do
		with_loss on_driver "$driver" all_programs 4 1
	done
	several_ranks_per_host
}
