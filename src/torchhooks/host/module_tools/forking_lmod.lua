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

-- Before Lmod says that a module is missing, it starts a spider over the whole tree, only to choose its words. For a
-- dependency that is left out, as it is with LMOD_EXPERT. The words for the requested modules tell which are hidden.
local function spare_the_spider(names)
   local plain_capture = capture
   capture = function(command, ...)
      local is_needless = command:find("--spider_timeout", 1, true)
      for _, name in ipairs(names) do
         is_needless = is_needless and not command:find("'^" .. name:escape() .. "$'", 1, true)
      end
      if is_needless then
         return "\nfalse\n"
      end
      return plain_capture(command, ...)
   end
end

-- Each answer ends with how the fork ended, and then with a mark on both standard output and standard error.
local function serve(load)
   local posix = plain_require("posix")
   local mark = os.getenv("TORCHHOOKS_END_OF_ANSWER")
   posix.setenv("LUA_INIT", nil)
   posix.setenv("TORCHHOOKS_END_OF_ANSWER", nil)
   plain_require("MName"):new("load", "torchhooks-no-such-module/0"):sn()
   collectgarbage() -- otherwise each fork would collect, and so copy every page of the tree
   io.stdout:flush()
   for line in io.lines() do
      local child = assert(posix.fork())
      if child == 0 then
         posix.dup2(posix.open("/dev/null", posix.O_RDONLY), 0)
         local names = {}
         for name in line:gmatch("[^\t]+") do
            names[#names + 1] = name
         end
         end_without_freeing()
         spare_the_spider(names)
         return load((table.unpack or unpack)(names))
      end
      local _, how, status = posix.wait(child)
      io.stderr:write("\n", mark, "\n")
      io.stderr:flush()
      io.stdout:write("\n", how, " ", status, "\n", mark, "\n")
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
