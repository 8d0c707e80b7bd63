#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The release archive holds every file that git tracks, and beyond them only what autotools make.
. "${top_srcdir:?}/test/support/lib.sh"
need_command git
make_scratch
generated='^(Makefile\.in|aclocal\.m4|config\.h\.in|configure|build-aux/.*|m4/.*)$'

MAKEFLAGS='' make -sC "$top_builddir" distdir distdir="$scratch/archive"
find "$scratch/archive" -type f -printf '%P\n' | grep -Ev "$generated" | sort >"$scratch/archived"
git -c safe.directory="$top_srcdir" -C "$top_srcdir" ls-files | sort >"$scratch/tracked"
diff "$scratch/tracked" "$scratch/archived" ||
	fail "list the files marked < in a Makefile.inc, and add those marked > to git"
