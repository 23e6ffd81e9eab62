//! A Python extension that runs StableHLO on NumPy's arrays of `float32`, without copying them.

use numpy::ndarray::{ArrayViewD, ArrayViewMutD};
use numpy::{PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pjrt::{Buffer, Client, CompileOptions, ElementType, Executable, HostArray, Shape};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

type Array<'py> = Bound<'py, PyArrayDyn<f32>>;

fn to_python(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// Lets other threads run meanwhile, and raises `KeyboardInterrupt` on Ctrl-C.
fn wait<T: Send>(py: Python<'_>, work: impl IntoFuture<Output = pjrt::Result<T>> + Send) -> PyResult<T> {
    py.detach(|| pjrt::wait_interruptibly(work, || Python::attach(|py| py.check_signals())))?
        .map_err(to_python)
}

/// Keeps a NumPy array alive for as long as the plugin reads it.
struct Lent {
    _array: Py<PyArrayDyn<f32>>,
    elements: &'static [f32],
}

impl AsRef<[f32]> for Lent {
    fn as_ref(&self) -> &[f32] {
        self.elements
    }
}

/// The base of a NumPy array whose memory is ours.
#[pyclass(frozen)]
struct Base(#[expect(dead_code, reason = "it is only kept alive")] Box<dyn Send + Sync>);

fn upload(client: &Client, array: &PyReadonlyArrayDyn<'_, f32>) -> PyResult<Buffer> {
    if !array.is_c_contiguous() {
        return Err(PyValueError::new_err(
            "the array is not row-major: pass it through numpy.ascontiguousarray",
        ));
    }
    // SAFETY: `Lent` keeps the array, which NumPy does not move or free while it is referred to.
    let elements = unsafe { &*std::ptr::from_ref(array.as_slice()?) };
    let lent = Lent { _array: Bound::clone(array).unbind(), elements };
    client.upload(array.shape()).zero_copy(lent).map_err(to_python)
}

fn check_rank(dims: &[usize]) -> PyResult<()> {
    if dims.len() > 32 {
        Err(PyValueError::new_err("an array can have at most 32 dimensions"))
    } else {
        Ok(())
    }
}

fn view(py: Python<'_>, buffer: Buffer) -> PyResult<Array<'_>> {
    check_rank(buffer.shape().dims())?;
    let elements = std::ptr::from_ref(buffer.view::<f32>().map_err(to_python)?);
    // SAFETY: the buffer's memory stays where it is until the array's base drops the buffer.
    let array = unsafe {
        let elements = ArrayViewD::from_shape(buffer.shape().dims(), &*elements).map_err(to_python)?;
        PyArrayDyn::borrow_from_array(&elements, Bound::new(py, Base(Box::new(buffer)))?.into_any())
    };
    array.readwrite().make_nonwriteable();
    Ok(array)
}

/// Returns an array of zeros that is aligned to 64 bytes. Any other is copied as it is passed.
#[pyfunction]
fn zeros(py: Python<'_>, dims: Vec<usize>) -> PyResult<Array<'_>> {
    check_rank(&dims)?;
    let count = Shape::new(ElementType::F32, &dims).map_err(to_python)?.element_count();
    let mut memory = HostArray::<f32>::zeroed(count).map_err(to_python)?;
    let elements = std::ptr::from_mut(&mut *memory);
    // SAFETY: the memory stays where it is until the array's base drops it, and Rust does not touch it again.
    unsafe {
        let elements = ArrayViewMutD::from_shape(dims, &mut *elements).map_err(to_python)?;
        Ok(PyArrayDyn::borrow_from_array(&elements, Bound::new(py, Base(Box::new(memory)))?.into_any()))
    }
}

/// A compiled program. Do not write to an argument while a call of it runs.
#[pyclass(frozen)]
struct Function(Executable);

#[pymethods]
impl Function {
    #[new]
    fn new(py: Python<'_>, stablehlo: String) -> PyResult<Self> {
        let client = py.detach(Client::cpu).map_err(to_python)?;
        wait(py, client.compile_async(stablehlo, &CompileOptions::new())).map(Self)
    }

    #[pyo3(signature = (*arrays))]
    fn __call__<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<PyReadonlyArrayDyn<'py, f32>>,
    ) -> PyResult<Vec<Array<'py>>> {
        let arguments =
            arrays.iter().map(|array| upload(self.0.client(), array)).collect::<PyResult<Vec<_>>>()?;
        wait(py, self.0.run_async(arguments))?.into_iter().map(|buffer| view(py, buffer)).collect()
    }
}

#[pymodule]
mod pjrt_numpy {
    #[pymodule_export]
    use super::{Function, zeros};
}
