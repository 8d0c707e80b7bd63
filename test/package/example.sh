#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The RDM example works as its comment says, and reports a server that is not there.
. "${top_srcdir:?}/test/support/lib.sh"
in_testnet --hosts 2
make_scratch
example=("$top_builddir/examples/rdm_echo" 10.77.0.1 7000)

on-host 1 "${example[@]}" >"$scratch/server" &
server=$!
await 20 grep -qs ready "$scratch/server"
answer=$(on-host 2 "${example[@]}" 'there and back')
[[ $answer == 'echo: there and back' ]] || fail "rdm_echo said: $answer"
wait "$server" || fail "the server failed"

! on-host 2 "${example[@]}" anyone 2>"$scratch/errors" || fail "an echo came from no server"
expect_match 'cannot send: ' "$scratch/errors"
