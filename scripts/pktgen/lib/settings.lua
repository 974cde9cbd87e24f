-- SPDX-License-Identifier: BSD-3-Clause
-- Reads the parameters from the environment, since Pktgen gives a script no arguments.
local settings = {}

-- Each reader returns the value, or nil and what it expected.
local function number(min, max, whole)
	local expected = ("a %snumber from %s to %s"):format(whole and "whole " or "", min, max)
	return function(text)
		local value = text:match(whole and "^%d+$" or "^[%d.]+$") and tonumber(text)
		return value and value >= min and value <= max and value or nil, expected
	end
end

local function list(read)
	return function(text)
		local values = {}
		for word in (text .. ","):gmatch("%s*(.-)%s*,") do
			local value, expected = read(word)
			if not value then
				return nil, "a list with commas, each " .. expected
			end
			values[#values + 1] = value
		end
		return values
	end
end

local function mac(text)
	return text:match("^%x%x" .. (":%x%x"):rep(5) .. "$"), "a MAC, such as 3c:fd:fe:00:00:01"
end

local function ipv4(text)
	local value
	for _, byte in ipairs({ text:match("^(%d%d?%d?)" .. ("%.(%d%d?%d?)"):rep(3) .. "$") }) do
		if tonumber(byte) > 255 then
			value = nil
			break
		end
		value = (value or 0) * 256 + tonumber(byte)
	end
	return value, "an IPv4 address, such as 10.1.0.2"
end

local function path(text)
	return text
end

-- Pktgen cuts a size or a rate down to its limits in silence, so they are refused here.
local PARAMETERS = {
	{ "DST_MAC", mac },
	{ "SRC_MAC", mac },
	{ "SRC_IP", ipv4, "10.1.0.2" },
	{ "DST_IP", ipv4, "10.2.0.2" },
	{ "SRC_PORT", number(1, 65535, true), "40000" },
	{ "DST_PORT", number(1, 65535, true), "40000" },
	{ "TX_PORT", number(0, 31, true), "0" },
	{ "RX_PORT", number(0, 31, true) },
	{ "FRAMES", list(number(64, 1518, true)), "64,128,256,512,1024,1280,1518" },
	{ "FLOWS", list(number(1, 4096, true)), "1,4,64,256,1024" },
	{ "LOADS", list(number(0.001, 100)), "1,2,5,10,20,30,40,50,60,70,80,90,100" },
	{ "DURATION", number(0.1, 3600), "5" },
	{ "MAX_LOAD", number(0.001, 100), "100" },
	{ "PRECISION", number(0.01, 50), "1" },
	{ "CSV", path },
}

-- Returns the values by their names in lower case. `defaults` holds a script's own, as text.
function settings.read(defaults)
	local values = {}
	-- Pktgen adopts the user's locale, whose decimal comma would break rates and the CSV.
	os.setlocale("C", "numeric")
	for _, parameter in ipairs(PARAMETERS) do
		local name, read, default = table.unpack(parameter)
		local text = os.getenv(name)
		if not text or text == "" then
			text = defaults[name] or default
		end
		if text then
			local value, expected = read(text)
			if not value then
				error(("%s is '%s'; set it to %s"):format(name, text, expected), 0)
			end
			values[name:lower()] = value
		end
	end
	if not values.dst_mac then
		error("DST_MAC is not set; set it to the MAC of the gateway's lan port", 0)
	end
	if values.src_ip + math.max(table.unpack(values.flows)) > 1 << 32 then
		error("SRC_IP leaves no room for one address a flow; choose a lower one", 0)
	end
	return values
end

return settings
