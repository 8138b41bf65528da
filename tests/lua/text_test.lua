local check = require "check"
local columns = require "coord.runtime.columns"
local files = require "coord.runtime.files"
local names = require "coord.runtime.names"
local sys = require "coord.sys"

local equal = check.equal
local tests = {}

function tests.text_is_decoded_however_it_was_saved()
  local units = { 0xfeff, 0xe9, 0x0d, 0x0a, 0xd83d, 0xde00, 0x0d, 0x0a }
  for _, bytes in ipairs {
    "é\n😀\n",
    "\u{feff}é\r\n😀\r\n\x1a",
    "é\r😀\r",
    "é\r\r\n😀\r\r\n",
    ("<" .. ("I2"):rep(#units)):pack(table.unpack(units)),
    (">" .. ("I2"):rep(#units)):pack(table.unpack(units)) .. "\0",
  } do
    equal(files.decode(bytes), "é\n😀\n")
  end
  equal({ files.decode(""), files.decode("\xff\xfe"), files.decode("\xe9") }, { "", "", "\xe9" })
end

function tests.widths_and_globs_count_characters_in_any_locale()
  equal(os.setlocale(), "C")
  equal({ columns.width("é"), columns.width("e\u{301}"), columns.width("学😀") }, { 1, 1, 4 })
  equal(columns.cut("a学b", 2), "a")
  assert(sys.fnmatch("caf?.[p-q]y", "café.py") and not sys.fnmatch("[!c]*", "café.py"))
  equal(os.setlocale(), "C")
end

function tests.only_a_star_and_a_question_mark_are_special_in_a_selector()
  assert(names.selects("r?ll*", "rollout/3") and names.selects("*/1*", "a/12"))
  assert(not names.selects("[r]oll", "roll/0") and not names.selects("\\roll", "roll/0"))
end

return tests
