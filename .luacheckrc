-- Pktgen-DPDK builds with Lua 5.3 or 5.4.
std = "lua53"
max_line_length = 100
read_globals = { "pktgen" }
