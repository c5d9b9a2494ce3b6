-- Runs before Lmod, through LUA_INIT. Lmod walks the whole module tree for each load; this lets it walk once, and then
-- forks it for each line of names on standard input. A fork goes on as the plain `lmod python load NAMES` does.
local plain_require = require

-- Lua frees every object as it ends, which in a large tree takes longer than the load. A finalizer runs before that.
local function end_without_freeing()
   local function leave()
      os.exit(0)
   end
   debug.getregistry().torchhooks = setmetatable({}, { __gc = leave })
end

local function serve(load)
   local posix = plain_require("posix")
   local output = os.getenv("TORCHHOOKS_LMOD_OUTPUT")
   posix.setenv("LUA_INIT", nil)
   posix.setenv("TORCHHOOKS_LMOD_OUTPUT", nil)
   plain_require("MName"):new("load", "torchhooks-no-such-module/0"):sn()
   collectgarbage() -- otherwise each fork would collect, and so copy every page of the tree
   io.stdout:flush()
   for line in io.lines() do
      local child = posix.fork()
      if child == 0 then
         io.open(output, "w"):close()
         posix.dup2(posix.open(output, posix.O_WRONLY), 1)
         posix.dup2(posix.open("/dev/null", posix.O_RDONLY), 0)
         local names = {}
         for name in line:gmatch("[^\t]+") do
            names[#names + 1] = name
         end
         end_without_freeing()
         return load((table.unpack or unpack)(names))
      end
      local _, how, status = posix.wait(child)
      io.stdout:write(how, " ", status, "\n")
      io.stdout:flush()
   end
   os.exit(0)
end

function require(name)
   local module = plain_require(name)
   if name == "cmdfuncs" and Load_Usr then
      local load = Load_Usr
      require = plain_require
      Load_Usr = function()
         Load_Usr = load
         return serve(load)
      end
   end
   return module
end
