"""Signs of progress from Python."""

import coord

# It returns once the coordinator has noted a sign.
LISTENING = """main = function(run)
  local progress, heard = require "coord.diagnose.progress", coord.future()
  function progress.note(_, member) return heard:ready() or heard:resolve(member.name) end
  local name = heard:wait()
  coord.store:put("heard", true)
  return name
end"""


def test_a_call_of_progress_is_heard(py):
    def body():
        assert coord.progress() is None
        coord.store.wait("heard")

    assert py.run(body, rest=LISTENING).result == "py/0"


def test_a_poll_that_has_counted_something_is_heard_in_a_group_with_hung_after(py):
    def body():
        class Counter(coord.Managed):
            def poll(self):
                self.finish()
                return 32, 1

        Counter().run()

    assert py.run(body, fields="managed = true, hung_after = 600", rest=LISTENING).result == "py/0"


def test_a_call_of_progress_in_a_child_counts_for_its_worker(py):
    def body():
        import multiprocessing

        coord.self()
        child = multiprocessing.get_context("fork").Process(target=coord.progress)
        child.start()
        coord.store.wait("heard")

    assert py.run(body, rest=LISTENING).result == "py/0"
