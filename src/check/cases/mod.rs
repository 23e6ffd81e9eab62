//! Valid programs that some build of XLA's compiler gets wrong. The right results are the specification's.
//!
//! A file's first comment says what is expected. Each `Input` and `Right` has one array's elements, replica after replica,
//! or one element for all.

use pjrt::{Buffer, Client, CompileOptions, ElementType, ErrorKind, Executable, Port, Result};

pub struct Case {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! cases {
    ($($name:literal)*) => { &[$(Case { name: $name, text: include_str!(concat!($name, ".mlir")) }),*] };
}

pub const CASES: &[Case] = cases!(
    "constant-convolution" "constant-compare" "constant-order" "constant-nan" "zero-remainder"
    "unsigned-index" "unsigned-slice" "nan-maximum" "nan-all-reduce" "sort-ties" "handler-layouts"
    "padded-window" "cropped-window" "cropped-convolution" "reversed-window" "convolution-order"
    "select-and-scatter" "nested-slices" "nested-updates" "nested-gathers" "crossed-clamp"
    "shifted-update" "shifted-scatter" "added-zero" "counting-constant"
    "int4-transpose" "int4-popcnt" "int4-product" "bf16-product" "boolean-add" "boolean-clamp"
);

const HANDLER: &str = "pjrt_check_copy";

fn copy(from: &[f32], to: &mut [f32]) -> pjrt::ffi::Result {
    to.copy_from_slice(from);
    Ok(())
}

fn upload(executable: &Executable, port: &Port, replica: usize, numbers: &[f64]) -> Result<Buffer> {
    let (shape, count) = (port.shape(), port.shape().element_count());
    let bytes = |number: &f64| match shape.element_type() {
        ElementType::F32 => (*number as f32).to_ne_bytes().to_vec(),
        ElementType::BF16 => (((*number as f32).to_bits() >> 16) as u16).to_ne_bytes().to_vec(),
        ElementType::S4 => vec![*number as i8 as u8 & 15],
        integer => (*number as i64).to_le_bytes()[..integer.bytes()].to_vec(),
    };
    let bytes: Vec<u8> = numbers.iter().cycle().skip(replica * count).take(count).flat_map(bytes).collect();
    executable
        .client()
        .upload(shape.dims())
        .to(&executable.devices()[replica])
        .bytes_of(shape.element_type())
        .copy(&bytes)
}

impl Case {
    pub fn expects(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("// ")
    }

    pub fn replicas(&self) -> usize {
        pjrt::Program::from(self.text).summary().map_or(1, |summary| summary.replicas())
    }

    fn arrays(&self, label: &str) -> Vec<Vec<f64>> {
        let lines = self.text.lines().filter_map(|line| line.strip_prefix("// ")?.strip_prefix(label));
        lines
            .map(|line| line.split_whitespace().map(|number| number.parse().expect("a number")).collect())
            .collect()
    }

    /// `code` is the case's text, or the same in another format.
    pub fn compile(&self, client: &Client, code: &[u8], options: CompileOptions) -> Result<Executable> {
        if self.text.contains(HANDLER) {
            match client.plugin().register_handler(HANDLER, copy) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                registered => registered?,
            }
        }
        client.compile_with(code, &options.replicas(self.replicas()))
    }

    /// Runs it, and says what is wrong with its results, if anything is.
    pub fn fault(&self, executable: &Executable) -> Result<Option<String>> {
        let inputs = self.arrays("Input:");
        let of_replica = |replica| {
            let ports = executable.parameters().iter().zip(&inputs);
            ports
                .map(|(port, numbers)| upload(executable, port, replica, numbers))
                .collect::<Result<Vec<_>>>()
        };
        let outputs =
            executable.run_all((0..self.replicas()).map(of_replica).collect::<Result<Vec<_>>>()?)?;
        outputs.iter().try_for_each(pjrt::Outputs::wait)?;
        for (index, right) in self.arrays("Right:").into_iter().enumerate() {
            let given =
                outputs.iter().map(|each| each[index].to_f64_vec()).collect::<Result<Vec<_>>>()?.concat();
            if !given
                .iter()
                .zip(right.iter().cycle())
                .all(|(given, right)| given == right || given.is_nan() && right.is_nan())
            {
                return Ok(Some(format!("result {index} is {given:?}, not {right:?}")));
            }
        }
        Ok(None)
    }
}
