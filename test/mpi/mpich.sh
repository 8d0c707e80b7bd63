#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# MPICH and libfabric 2.6, through ch4:ofi.
# time-limit: 400
# shellcheck source=test/mpi/suite.sh
. "${top_srcdir:?}/test/mpi/suite.sh"

run_suite mpich
