"""A plugin that changes how pytest-xdist hands tests to its workers."""

import pytest
from xdist.scheduler import LoadGroupScheduling


class Scheduling(LoadGroupScheduling):
    def remove_node(self, node):
        """The test in which a worker died has failed. xdist would give it to the next worker, which would die too."""
        for tests in self.assigned_work[node].values():
            for test, done in tests.items():
                if not done:
                    tests[test] = True
                    super().remove_node(node)
                    return test
        return super().remove_node(node)

    def _reschedule(self, node):
        """A worker has to know its next test. Any more would wait behind a long one while other workers are idle."""
        if not self.workqueue or self._pending_of(self.assigned_work[node]) < 2:
            super()._reschedule(node)

    def _assign_work_unit(self, node):
        """A worker's first test is one of the longest, so the one that waits behind it is from the queue's short end."""
        if len(self.assigned_work.get(node, ())) == 1:
            self.workqueue.move_to_end(next(reversed(self.workqueue)), last=False)
        super()._assign_work_unit(node)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log)
