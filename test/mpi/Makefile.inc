EXTRA_DIST += test/mpi/hpcc-input
