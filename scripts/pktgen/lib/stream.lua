-- SPDX-License-Identifier: BSD-3-Clause
-- Describes the traffic in the terms of Pktgen's range mode, for scripts and command files alike.
local stream = {}

local function ipv4(address)
	return ("%d.%d.%d.%d"):format((">I4"):pack(address):byte(1, 4))
end

-- `call` is the field's function in Lua, and `command` its words in a command file.
local function field(call, command, first, last, step)
	return { call = call, command = command, first = first, last = last, step = step }
end

local function fixed(call, command, value, zero)
	return field(call, command, value, value, zero)
end

-- Range mode has MACs of its own, and steps the destination and both ports unless told not to.
function stream.addresses(given)
	local fields = {
		fixed("dst_mac", "dst mac", given.dst_mac, "00:00:00:00:00:00"),
		fixed("dst_ip", "dst ip", ipv4(given.dst_ip), "0.0.0.0"),
		fixed("src_port", "src port", given.src_port, 0),
		fixed("dst_port", "dst port", given.dst_port, 0),
	}
	if given.src_mac then
		table.insert(fields, fixed("src_mac", "src mac", given.src_mac, "00:00:00:00:00:00"))
	end
	return fields
end

-- Flows differ in their source address alone, which every NIC's RSS looks at.
function stream.shape(given, frame, flows)
	local first, last = ipv4(given.src_ip), ipv4(given.src_ip + flows - 1)
	return {
		field("src_ip", "src ip", first, last, flows > 1 and "0.0.0.1" or "0.0.0.0"),
		fixed("pkt_size", "size", frame, 0),
	}
end

return stream
