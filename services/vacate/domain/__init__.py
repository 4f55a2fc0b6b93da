"""The rules, with no I/O and no clock: `decide` turns a message into events, and `evolve` applies one."""
