#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# MPI jobs on the VIC model: over RDM, through a link flap, and over btl/usnic's zero-copy DGRAM.
# time-limit: 300
# shellcheck source=test/mpi/lib.sh
. "${top_srcdir:?}/test/mpi/lib.sh"
# shellcheck source=test/vic/lib.sh
. "$top_srcdir/test/vic/lib.sh"

mpi=openmpi5
start_mpi_test --hosts 2
build_mpi_test "$mpi" two_sided two_sided
export FI_LOG_LEVEL=info FI_LOG_PROV=usnic
# These would hook mmap() in front of the model.
export OMPI_MCA_memory=^patcher UCX_MEM_EVENTS=no

# Each host has one rank, which brings its own card.
cat >rank <<'END'
#!/bin/bash
driver=$1
shift
[[ $HOSTNAME != h1 ]] || driver=vic
export FI_USNIC_DRIVER=$driver
[[ $driver != vic ]] || exec vic-model --verbose "$@"
while [[ $1 == --* ]]; do shift; done
exec "$@"
END
chmod +x rank

# on_card PATH HOST_2_DRIVER MODEL_OPTION
on_card() {
	local cards=1

	[[ $2 != vic ]] || cards=2
	job --path "$1" -- ./rank "$2" "$3" ./two_sided
	expect_match '^verified on 2 ranks' job.log
	expect_match '10\.77\.0\.1:[0-9]+ on vic: ' job.log
	expect_match "10\.77\.0\.2:[0-9]+ on $2: " job.log
	expect_frames $cards 2000 job.log
}

for driver in vic sock; do
	on_card tagged $driver --inject=link-flap=1@500
	expect_provider usnic
	expect_match 'is back on the card' job.log

	on_card btl-usnic $driver --strict
	expect_no_match 'copies what it receives' job.log
done
