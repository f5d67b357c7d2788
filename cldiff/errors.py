"""The exceptions that an OpenCL driver's failures become: one class for each status."""


class OpenCLError(Exception):
    """The base of every failure that a driver reports; `code` is its OpenCL status."""

    code: int


class UnknownErrorCode(OpenCLError, RuntimeError):
    """A status that OpenCL 1.2 does not define."""

    def __init__(self, message: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class DeviceNotFound(OpenCLError, LookupError):
    """The platform has no device of the kind asked for."""

    code = -1


class DeviceNotAvailable(OpenCLError, RuntimeError):
    """The device exists but cannot be used now."""

    code = -2


class CompilerNotAvailable(OpenCLError, RuntimeError):
    """The driver cannot compile OpenCL C."""

    code = -3


class MemObjectAllocationFailure(OpenCLError, RuntimeError):
    """The device has no room for a buffer."""

    code = -4


class OutOfResources(OpenCLError, RuntimeError):
    """The device ran out of a resource that the command needs."""

    code = -5


class OutOfHostMemory(OpenCLError, RuntimeError):
    """The driver ran out of host memory."""

    code = -6


class ProfilingInfoNotAvailable(OpenCLError, RuntimeError):
    """The event has no timings."""

    code = -7


class MemCopyOverlap(OpenCLError, RuntimeError):
    """The source and the destination of a copy overlap."""

    code = -8


class ImageFormatMismatch(OpenCLError, RuntimeError):
    """Two images differ in format."""

    code = -9


class ImageFormatNotSupported(OpenCLError, RuntimeError):
    """The device does not support the image format."""

    code = -10


class BuildProgramFailure(OpenCLError, RuntimeError):
    """A program did not build; `log` is the compiler's output and `source` its input."""

    code = -11

    def __init__(self, message: str = "", log: str = "", source: str = "") -> None:
        super().__init__(message)
        self.log = log
        self.source = source


class MapFailure(OpenCLError, RuntimeError):
    """A buffer could not be mapped into host memory."""

    code = -12


class MisalignedSubBufferOffset(OpenCLError, ValueError):
    """A sub-buffer starts at an address that the device cannot use."""

    code = -13


class ExecStatusErrorForEventsInWaitList(OpenCLError, ValueError):
    """A command that this one waits for has failed."""

    code = -14


class CompileProgramFailure(OpenCLError, RuntimeError):
    """A program did not compile."""

    code = -15


class LinkerNotAvailable(OpenCLError, RuntimeError):
    """The driver cannot link programs."""

    code = -16


class LinkProgramFailure(OpenCLError, RuntimeError):
    """A program did not link."""

    code = -17


class DevicePartitionFailed(OpenCLError, RuntimeError):
    """The device could not be partitioned."""

    code = -18


class KernelArgInfoNotAvailable(OpenCLError, RuntimeError):
    """The kernel was built without argument information."""

    code = -19


class InvalidValue(OpenCLError, ValueError):
    """An argument is out of range."""

    code = -30


class InvalidDeviceType(OpenCLError, ValueError):
    """The device type is unknown."""

    code = -31


class InvalidPlatform(OpenCLError, ValueError):
    """The handle is not a platform."""

    code = -32


class InvalidDevice(OpenCLError, ValueError):
    """The handle is not a device of this context."""

    code = -33


class InvalidContext(OpenCLError, ValueError):
    """The handle is not a context, or two objects belong to different ones."""

    code = -34


class InvalidQueueProperties(OpenCLError, ValueError):
    """The device does not support these queue properties."""

    code = -35


class InvalidCommandQueue(OpenCLError, ValueError):
    """The handle is not a working command queue."""

    code = -36


class InvalidHostPtr(OpenCLError, ValueError):
    """The host pointer does not suit the memory flags."""

    code = -37


class InvalidMemObject(OpenCLError, ValueError):
    """The handle is not a buffer or an image."""

    code = -38


class InvalidImageFormatDescriptor(OpenCLError, ValueError):
    """The image format is malformed."""

    code = -39


class InvalidImageSize(OpenCLError, ValueError):
    """The device does not support images of this size."""

    code = -40


class InvalidSampler(OpenCLError, ValueError):
    """The handle is not a sampler."""

    code = -41


class InvalidBinary(OpenCLError, ValueError):
    """The program binary does not suit the device."""

    code = -42


class InvalidBuildOptions(OpenCLError, ValueError):
    """The compiler does not accept the options."""

    code = -43


class InvalidProgram(OpenCLError, ValueError):
    """The handle is not a program."""

    code = -44


class InvalidProgramExecutable(OpenCLError, ValueError):
    """The program has not been built for the device."""

    code = -45


class InvalidKernelName(OpenCLError, ValueError):
    """The program has no kernel of this name."""

    code = -46


class InvalidKernelDefinition(OpenCLError, ValueError):
    """The kernel's signature differs between devices."""

    code = -47


class InvalidKernel(OpenCLError, ValueError):
    """The handle is not a kernel."""

    code = -48


class InvalidArgIndex(OpenCLError, ValueError):
    """The kernel has no argument at this position."""

    code = -49


class InvalidArgValue(OpenCLError, ValueError):
    """The value does not suit the kernel's argument."""

    code = -50


class InvalidArgSize(OpenCLError, ValueError):
    """The value's size differs from that of the kernel's argument."""

    code = -51


class InvalidKernelArgs(OpenCLError, ValueError):
    """Some of the kernel's arguments have not been set."""

    code = -52


class InvalidWorkDimension(OpenCLError, ValueError):
    """The launch has too few or too many dimensions."""

    code = -53


class InvalidWorkGroupSize(OpenCLError, ValueError):
    """The work-group size does not suit the kernel or the launch."""

    code = -54


class InvalidWorkItemSize(OpenCLError, ValueError):
    """The work group is too large along one dimension."""

    code = -55


class InvalidGlobalOffset(OpenCLError, ValueError):
    """The launch's offset is out of range."""

    code = -56


class InvalidEventWaitList(OpenCLError, ValueError):
    """The list of events to wait for is malformed."""

    code = -57


class InvalidEvent(OpenCLError, ValueError):
    """The handle is not an event."""

    code = -58


class InvalidOperation(OpenCLError, ValueError):
    """The operation is not allowed in this state."""

    code = -59


class InvalidGlObject(OpenCLError, ValueError):
    """The handle is not an OpenGL object."""

    code = -60


class InvalidBufferSize(OpenCLError, ValueError):
    """The buffer is empty or larger than the device allows."""

    code = -61


class InvalidMipLevel(OpenCLError, ValueError):
    """The mipmap level is out of range."""

    code = -62


class InvalidGlobalWorkSize(OpenCLError, ValueError):
    """The launch's size is out of range."""

    code = -63


class InvalidProperty(OpenCLError, ValueError):
    """A context property is unknown or repeated."""

    code = -64


class InvalidImageDescriptor(OpenCLError, ValueError):
    """The image description is malformed."""

    code = -65


class InvalidCompilerOptions(OpenCLError, ValueError):
    """The options of a separate compilation are not accepted."""

    code = -66


class InvalidLinkerOptions(OpenCLError, ValueError):
    """The linker does not accept the options."""

    code = -67


class InvalidDevicePartitionCount(OpenCLError, ValueError):
    """The device cannot be split into that many parts."""

    code = -68


class PlatformNotFoundKhr(OpenCLError, LookupError):
    """No OpenCL driver is installed."""

    code = -1001


_BY_CODE = {kind.code: kind for kind in OpenCLError.__subclasses__() if "code" in vars(kind)}


def from_error_code(code: int, message: str = "") -> OpenCLError:
    """Return the exception for an OpenCL status."""
    message = message or f"OpenCL status {code}"
    kind = _BY_CODE.get(code)
    return kind(message) if kind else UnknownErrorCode(message, code)
