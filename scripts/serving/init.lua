-- `require "serving"`: several models on one device, scheduled by a Lua policy.
return {}
