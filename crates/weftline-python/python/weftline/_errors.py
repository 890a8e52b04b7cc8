"""A class for each of the Rust library's `ErrorKind`s. The native module finds them by that name."""


class Error(Exception):
    """The base of weftline's errors. The message names the thing, the value, the limit and the caller's line."""


class DeviceNotFound(Error, LookupError):
    """A selector is malformed, or names no device on this machine."""


class OutOfBounds(Error, IndexError):
    """An index lies outside its buffer."""


class LengthMismatch(Error, ValueError):
    """Two things that must be equally long are not."""


class InvalidGroupSize(Error, ValueError):
    """A group is empty, too large, not the one that the kernel requires, or does not divide its grid."""


class InvalidArgument(Error, ValueError, TypeError):
    """Any other value, or type of value, that the call cannot take."""


class Aliased(Error, ValueError):
    """A write overlaps another argument of the same task, or an array overlaps one that is borrowed."""


class Build(Error):
    """The kernel did not compile; the message holds the compiler's log."""


class Unsupported(Error):
    """For example, the kernel has no variant for this device."""


class OutOfMemory(Error, MemoryError):
    """One task's ranges do not fit in its device's memory."""


class TaskFailed(Error):
    """This task failed, or one whose output it needed. What a host task raised is the `__cause__`."""


class Cancelled(Error):
    """This task was cancelled before it started, or one whose output it needed."""


class HostWriteAlive(Error):
    """The buffer is under a host write, which only Rust code can take."""


class OnLoan(Error):
    """The range is lent to another library in a way that conflicts; the message says where the loan began."""


class WaitInsideTask(Error):
    """A task called something that waits."""


class DeviceLost(Error):
    """A fault took the device, its pending work and the data that only it held."""


class Driver(Error):
    """A driver or the operating system refused a call that should have worked."""


# Tracebacks and pickles name a class by where users find it.
for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = "weftline"
