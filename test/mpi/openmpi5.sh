#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Open MPI 5 and libfabric 2.6, through mtl/ofi and btl/ofi.
# time-limit: 400
# shellcheck source=test/mpi/suite.sh
. "${top_srcdir:?}/test/mpi/suite.sh"

run_suite openmpi5
