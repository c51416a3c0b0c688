"""Runs machine code, whether it was just compiled or saved long ago. It needs no optimizer."""
