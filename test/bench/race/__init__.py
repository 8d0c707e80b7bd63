# SPDX-License-Identifier: BSD-2-Clause
"""The race that scripts/bench runs."""
