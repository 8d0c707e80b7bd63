#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Debian's Open MPI 4.1, through mtl/ofi and btl/ofi.
# time-limit: 400
# shellcheck source=test/mpi/suite.sh
. "${top_srcdir:?}/test/mpi/suite.sh"

run_suite openmpi4
