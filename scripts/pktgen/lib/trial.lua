-- SPDX-License-Identifier: BSD-3-Clause
-- One trial: has Pktgen send for a while, and counts what left and what the gateway forwarded.
local stream = require("stream")

local trial = {}

local FRAME_OVERHEAD = 18 -- the Ethernet header and the FCS
local WIRE_OVERHEAD = 20 -- the preamble and the gap
local LEAD_IN_PPS, LEAD_IN_SECONDS = 10000, 0.5
-- RFC 2544's wait for late frames. It also covers Pktgen's counters, which move once a second.
local SETTLE_SECONDS = 2
local LINK_SECONDS = 20
local PROBE_PPS = 2000
local LIMITED_BELOW = 0.95
local BURST_MAX = 128 -- Pktgen sends whole bursts only

local function delay(seconds)
	pktgen.delay(math.ceil(seconds * 1000))
end

local function number_take(file)
	local number = file:read("n")
	file:close()
	return number
end

-- Pktgen's delays overshoot, and Lua's own clock has whole seconds only.
local function now()
	return number_take(assert(io.open("/proc/uptime")))
end

-- Up to 25.08, portStats demands a second argument. From 26.02 it refuses one.
local function counters(port)
	local old, stats = pcall(pktgen.portStats, tostring(port), "port")
	return old and stats[port] or pktgen.portStats(tostring(port))[port].curr
end

local function forwarded_count(given)
	if given.rx_port then
		-- What the card had no room for was forwarded all the same.
		local stats = counters(given.rx_port)
		return stats.ipackets + stats.imissed
	end
	local command = "'" .. given.far_end:gsub("'", "'\\''") .. "' count"
	return number_take(assert(io.popen(command))) or
		error("the far end does not answer; start scripts/pktgen/far-end, or set RX_PORT", 0)
end

-- Returns the link's speed in bit/s.
local function link_await(name, port)
	if port >= pktgen.portCount() then
		error(("%s is %d, but Pktgen has no such port; check its -a and -m"):format(name, port), 0)
	end
	for _ = 1, LINK_SECONDS do
		local mbps = tonumber(pktgen.linkState(tostring(port))[port]:match("UP%-(%d+)"))
		if mbps and mbps > 0 then
			return mbps * 1e6
		end
		delay(1)
	end
	error(("the link of port %d is down; check the cable, and start the gateway"):format(port), 0)
end

local function ranges_set(port, fields)
	for _, field in ipairs(fields) do
		local set = pktgen.range[field.call]
		set(port, "start", field.first)
		set(port, "min", field.first)
		set(port, "max", field.last)
		set(port, "inc", field.step)
	end
end

-- Sends at `load` per cent, and returns for how long. Pktgen builds its packets after the start,
-- and up to 24.03 then catches up at full speed: a slow lead-in keeps that burst small.
local function send(port, load, line_pps, seconds)
	local slow = math.min(load, 100 * LEAD_IN_PPS / line_pps)
	pktgen.set(port, "rate", slow)
	pktgen.start(port)
	delay(LEAD_IN_SECONDS)
	local began = now()
	pktgen.set(port, "rate", load)
	delay(seconds)
	pktgen.stop(port)
	return now() - began + LEAD_IN_SECONDS * slow / load
end

local function line_rate(given, frame)
	return given.link_speed / (8 * (frame + WIRE_OVERHEAD))
end

local function measure(given, frame, flows, load, duration)
	local port, line_pps = tostring(given.tx_port), line_rate(given, frame)
	ranges_set(port, stream.shape(given, frame, flows))
	-- Even in range mode, Pktgen works the rate out from the size of its single packet.
	pktgen.set(port, "size", frame)

	local sent, forwarded = counters(given.tx_port).opackets, forwarded_count(given)
	local seconds = send(port, load, line_pps, duration)
	delay(SETTLE_SECONDS)
	sent, forwarded = counters(given.tx_port).opackets - sent, forwarded_count(given) - forwarded
	if forwarded < 0 then
		error("the count of forwarded packets fell; was the far end restarted?", 0)
	end

	local size, mpps = frame - FRAME_OVERHEAD, forwarded / seconds / 1e6
	return {
		frame = frame, size = size, flows = flows, load = load, seconds = seconds,
		sent = sent, forwarded = forwarded, loss = math.max(sent - forwarded, 0) / sent,
		offered_mpps = sent / seconds / 1e6, mpps = mpps, gbps = mpps * size * 8e-3,
		generator_limited = sent + BURST_MAX < LIMITED_BELOW * seconds * line_pps * load / 100,
	}
end

local function sending_demand(given, row)
	if row.sent <= 0 then
		error(("Pktgen sent nothing on port %d; give that port a core with -m")
			:format(given.tx_port), 0)
	end
	return row
end

-- Returns a row of the CSV.
function trial.run(given, frame, flows, load)
	return sending_demand(given, measure(given, frame, flows, load, given.duration))
end

-- A wrong set-up should fail now, and not fill an hour with zeros.
local function probe(given)
	local frame, flows = math.max(table.unpack(given.frames)), math.max(table.unpack(given.flows))
	local load = math.min(100 * PROBE_PPS / line_rate(given, frame), given.max_load)
	-- The first try may have had to wait for a handshake, a neighbour, or Pktgen's memory.
	local row
	for _ = 1, 3 do
		row = measure(given, frame, flows, load, 0.5)
		if math.abs(row.forwarded - row.sent) < row.sent / 4 then
			return
		end
	end
	sending_demand(given, row)
	error(("of %d slow frames of %d bytes in %d flows, %d were forwarded; check DST_MAC, the " ..
		"session, the MTUs, and the drops in `moonlane show` at both ends")
		:format(row.sent, frame, flows, row.forwarded), 0)
end

function trial.prepare(given)
	local port = tostring(given.tx_port)
	given.link_speed = link_await("TX_PORT", given.tx_port)
	if given.rx_port then
		link_await("RX_PORT", given.rx_port)
	end
	pktgen.stop(port)
	pktgen.set(port, "count", 0)
	pktgen.range.ip_proto(port, "udp")
	ranges_set(port, stream.addresses(given))
	pktgen.set_range(port, "on")
	probe(given)
end

return trial
