//! `Kernel`, and the arguments of a launch.

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;
use weftline::{AnyArg, Backend, ErrorKind, Parameter, ParameterKind};

use crate::argument::{Access, Command, Local, Range};
use crate::array;
use crate::call::{call, invalid, type_name};
use crate::callback;
use crate::device::{Device, describe_limits};
use crate::element::Typed;
use crate::event::Event;
use crate::process::Native;
use crate::storage::Mode;
use crate::value::{self, Number, Param, Value};

/// One function, with a variant for each back end that is to run it. `name` is the entry point of its device code.
///
/// `opencl` is OpenCL C and `cuda` is CUDA C++, where the name may be a template's, such as `step<float>`. `spirv`,
/// `ptx` and `cuda_binary` (a CUBIN or fatbin) are compiled modules, which are used in preference. `host` is a function
/// for the host device: it is called once for each launch, with the grid's sizes and then the arguments as a host task
/// gets them.
///
/// A kernel is compiled once for each device, on first use, and kept in the kernel cache. It belongs to no runtime, and
/// can be pickled.
#[pyclass(module = "weftline", frozen)]
pub struct Kernel {
    pub kernel: Native<weftline::Kernel<Vec<AnyArg>>>,
    /// The entry point.
    #[pyo3(get)]
    pub name: String,
    pub host: Option<Py<PyAny>>,
    /// The keywords that made it.
    variants: Py<PyDict>,
}

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(
        signature = (name, *, opencl = None, cuda = None, spirv = None, ptx = None, cuda_binary = None, opencl_options = Vec::new(), cuda_options = Vec::new(), host = None),
        text_signature = "(name, *, opencl=None, cuda=None, spirv=None, ptx=None, cuda_binary=None, opencl_options=(), cuda_options=(), host=None)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        name: String,
        opencl: Option<&str>,
        cuda: Option<&str>,
        spirv: Option<&[u8]>,
        ptx: Option<&str>,
        cuda_binary: Option<&[u8]>,
        opencl_options: Vec<String>,
        cuda_options: Vec<String>,
        host: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        if let Some(host) = host.as_ref().filter(|host| !host.is_callable()) {
            return Err(invalid(py, format_args!("`host` must be a function, not {}", type_name(host))));
        }
        let mut kernel = weftline::Kernel::new(&name)
            .opencl_options(&opencl_options.iter().map(String::as_str).collect::<Vec<_>>())
            .cuda_options(&cuda_options.iter().map(String::as_str).collect::<Vec<_>>());
        let variants = PyDict::new(py);
        macro_rules! add {
            ($($variant:ident)*) => {$(
                if let Some(code) = $variant {
                    kernel = kernel.$variant(code);
                    variants.set_item(stringify!($variant), code)?;
                }
            )*};
        }
        add!(opencl cuda spirv ptx);
        if let Some(image) = cuda_binary {
            // SAFETY: device code is trusted, in whatever form.
            kernel = unsafe { kernel.cuda_binary(image) };
            variants.set_item("cuda_binary", image)?;
        }
        variants.set_item("opencl_options", opencl_options)?;
        variants.set_item("cuda_options", cuda_options)?;
        variants.set_item("host", &host)?;
        Ok(Self { kernel: Native::new(kernel), name, host: host.map(Bound::unbind), variants: variants.unbind() })
    }

    /// Compiles the kernel for a device now, so that its first launch does not.
    fn build(&self, py: Python<'_>, device: &Device) -> PyResult<()> {
        if self.runs_python_on(&device.0) { Ok(()) } else { call(py, || self.kernel.build(&device.0)) }
    }

    /// The parameters of its device code, or `None` where the driver cannot tell.
    fn parameters<'py>(&self, py: Python<'py>, device: &Device) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        if self.runs_python_on(&device.0) {
            return Ok(None);
        }
        let class = py.import("weftline._records")?.getattr("Parameter")?;
        let describe = |parameter: &Parameter| {
            let kind = match parameter.kind {
                ParameterKind::Range => "range",
                ParameterKind::ConstRange => "const_range",
                ParameterKind::Local => "local",
                ParameterKind::Value => "value",
                ParameterKind::Unsupported => "unsupported",
                _ => "unknown",
            };
            callback::invoke(&class, (&parameter.name, &parameter.type_name, kind, parameter.size), None)
        };
        let parameters = call(py, || self.kernel.parameters(&device.0))?;
        parameters.map(|parameters| parameters.iter().map(describe).collect()).transpose()
    }

    /// What a launch of its device code on this device must keep to.
    fn limits<'py>(&self, py: Python<'py>, device: &Device) -> PyResult<Bound<'py, PyAny>> {
        describe_limits(py, call(py, || self.kernel.limits(&device.0))?)
    }

    /// The most groups that a cooperative launch may have, if each has so many work-items and bytes of `Local` memory.
    #[pyo3(signature = (device, group_items, local_bytes = 0))]
    fn max_cooperative_groups(
        &self,
        py: Python<'_>,
        device: &Device,
        group_items: usize,
        local_bytes: u64,
    ) -> PyResult<usize> {
        call(py, || self.kernel.max_cooperative_groups(&device.0, group_items, local_bytes))
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<((&str,), Bound<'py, PyDict>)> {
        Ok(((&self.name,), self.variants.bind(py).copy()?))
    }

    fn __repr__(&self) -> String {
        format!("Kernel({:?})", self.name)
    }
}

/// An argument that may depend on the kernel's parameter, which is not known until the kernel is built.
enum Argument {
    Ready(Typed),
    Local(Typed),
    Number(Number),
    /// An array with no declaration. It is only read if the parameter is `const`.
    Undeclared(Range),
}

impl Kernel {
    pub fn runs_python_on(&self, device: &weftline::Device) -> bool {
        self.host.is_some() && device.backend() == Backend::Host
    }

    pub fn launch<'py>(
        &self,
        mut command: Command<'_, 'py>,
        queue: &weftline::Queue,
        grid: weftline::Grid,
        given: &Bound<'py, PyTuple>,
    ) -> PyResult<Event> {
        let mut arguments = SmallVec::<[Argument; 8]>::new();
        for (index, value) in given.iter_borrowed().enumerate() {
            arguments.push(argument(&mut command, &value, index)?);
        }
        command.submit(|| {
            let arguments = self.settle(arguments, queue.device())?;
            // SAFETY: device code is trusted, as it is by every library that launches kernels from Python.
            unsafe { queue.launch(&self.kernel, grid, arguments) }
        })
    }

    fn settle(&self, arguments: SmallVec<[Argument; 8]>, device: &weftline::Device) -> weftline::Result<Vec<AnyArg>> {
        let parameters = self.kernel.parameters(device)?;
        let takes_parameter =
            |argument: &Argument| !matches!(argument, Argument::Local(_)) || device.backend() != Backend::Cuda;
        // With the wrong number of arguments none can be matched, and the launch says so.
        let passed = arguments.iter().filter(|argument| takes_parameter(argument)).count();
        let is_miscounted = parameters.is_some_and(|parameters| parameters.len() != passed);
        let mut parameters = parameters.unwrap_or_default().iter();
        let settle = |(index, argument): (usize, Argument)| {
            let parameter = takes_parameter(&argument).then(|| parameters.next()).flatten();
            let refusal =
                |fault| weftline::Error::custom(ErrorKind::InvalidArgument, format!("`{}`: {fault}", self.name));
            let typed = match argument {
                Argument::Ready(typed) | Argument::Local(typed) => typed,
                Argument::Number(_) if is_miscounted => return Ok(AnyArg::value(&[0])),
                Argument::Number(number) => return number.for_parameter(parameter, index).map_err(refusal),
                Argument::Undeclared(mut range) => {
                    if parameter.is_some_and(|parameter| parameter.kind == ParameterKind::ConstRange) {
                        range.mode = Mode::Read;
                    }
                    range.argument()
                }
            };
            match parameter.filter(|_| !is_miscounted).and_then(|parameter| typed.mismatch(parameter)) {
                Some(mismatch) => Err(refusal(format!("argument {index} {mismatch}"))),
                None => Ok(typed.argument),
            }
        };
        let mut settled = Vec::with_capacity(arguments.len());
        arguments
            .into_iter()
            .enumerate()
            .map(settle)
            .try_for_each(|argument| argument.map(|argument| settled.push(argument)))?;
        Ok(settled)
    }
}

#[inline]
fn argument<'py>(command: &mut Command<'_, 'py>, value: &Bound<'py, PyAny>, index: usize) -> PyResult<Argument> {
    let is_declared = value.is_exact_instance_of::<Access>();
    if !is_declared {
        // First, since `numpy.float64` is also a Python float.
        if array::is_scalar(value) {
            return value::scalar_argument(value).map(Argument::Ready);
        } else if let Some(number) = Number::of(value)? {
            return Ok(Argument::Number(number));
        } else if let Ok(param) = value.cast_exact::<Param>() {
            return Ok(Argument::Ready(param.get().argument()));
        } else if let Ok(local) = value.cast_exact::<Local>() {
            return Ok(Argument::Local(local.get().argument()));
        } else if let Ok(value) = value.cast_exact::<Value>() {
            return Ok(Argument::Ready(value.get().argument.clone()));
        }
    }
    match command.declared(value)? {
        Some((_, range)) if is_declared => Ok(Argument::Ready(range.argument())),
        Some((_, range)) => Ok(Argument::Undeclared(range)),
        None if value.is_instance_of::<PyUntypedArray>() => value::argument_of(value).map(Argument::Ready),
        None => {
            let choices = "a declared buffer, an array, a number, a NumPy scalar, a Value, a Param or Local memory";
            Err(invalid(
                value.py(),
                format_args!("argument {index} is a {}, but a kernel takes {choices}", type_name(value)),
            ))
        }
    }
}
