"""Clocks, interleaving, intervals and facts about the machine."""
