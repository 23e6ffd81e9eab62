//! The folders that tests/jax/cases.py writes.

use std::path::{Path, PathBuf};

use pjrt::element::{BF16, F16};
use pjrt::{Buffer, Client, ElementType, Shape};
use pjrt_jax::{Export, Model, Results};
use serde_json::{Value as Json, from_value};

#[derive(Clone)]
pub struct Array {
    pub path: String,
    pub shape: Shape,
    pub bytes: Vec<u8>,
}

/// A function, its arguments, and what JAX made of them.
pub struct Case {
    pub file: PathBuf,
    pub inputs: Vec<Array>,
    pub outputs: Vec<Array>,
    /// The sizes of its symbolic dimensions, if it needs a conversion.
    pub dims: Option<Vec<(String, usize)>>,
}

impl Array {
    pub fn upload(&self, client: &Client) -> Buffer {
        client.upload(self.shape.dims()).bytes_of(self.shape.element_type()).copy(&self.bytes).unwrap()
    }

    #[track_caller]
    pub fn assert_near(&self, bytes: &[u8], what: &str) {
        fn floats<const N: usize>(bytes: &[u8], read: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            bytes.as_chunks().0.iter().copied().map(read).collect()
        }
        let read = |bytes: &[u8]| match self.shape.element_type() {
            ElementType::F64 | ElementType::C128 => (floats(bytes, f64::from_ne_bytes), 1e-10),
            ElementType::F32 | ElementType::C64 => (floats(bytes, |x| f32::from_ne_bytes(x).into()), 1e-4),
            ElementType::F16 => {
                (floats(bytes, |x| F16::from_bits(u16::from_ne_bytes(x)).to_f32().into()), 2e-3)
            }
            ElementType::BF16 => {
                (floats(bytes, |x| BF16::from_bits(u16::from_ne_bytes(x)).to_f32().into()), 1e-2)
            }
            _ => (floats(bytes, |[x]| x.into()), 0.0),
        };
        let ((ours, tolerance), (jaxs, _)) = (read(bytes), read(&self.bytes));
        assert_eq!(ours.len(), jaxs.len(), "{what}: {}", self.path);
        for (at, (ours, jaxs)) in ours.into_iter().zip(jaxs).enumerate() {
            let is_near = jaxs.is_finite() && (ours - jaxs).abs() <= tolerance * (1.0 + jaxs.abs());
            // Whether a complex number over zero is infinite or NaN differs from one LAPACK to the next.
            let over_zero = matches!(self.shape.element_type(), ElementType::C64 | ElementType::C128)
                && !ours.is_finite()
                && !jaxs.is_finite();
            let agree = is_near || over_zero || ours == jaxs || (ours.is_nan() && jaxs.is_nan());
            assert!(agree, "{what}: number {at} of {} is {ours}, and JAX has {jaxs}", self.path);
        }
    }
}

impl Case {
    pub fn all(folder: &Path) -> Vec<Self> {
        let index: Json = serde_json::from_slice(&std::fs::read(folder.join("cases.json")).unwrap()).unwrap();
        index.as_object().unwrap().iter().map(|(name, entry)| Self::read(&folder.join(name), entry)).collect()
    }

    pub fn named(folder: &Path, name: &str) -> Self {
        Self::all(folder).into_iter().find(|case| case.file.file_stem().unwrap() == name).unwrap()
    }

    fn read(stem: &Path, entry: &Json) -> Self {
        let mut data = &std::fs::read(stem.with_extension("bin")).unwrap()[..];
        let mut array = |(path, spelled): (String, String)| {
            let (element_type, dims) = spelled.split_at(spelled.find('[').unwrap());
            let dims: Vec<usize> = serde_json::from_str(dims).unwrap();
            let shape = Shape::new(element_type.parse().unwrap(), dims).unwrap();
            Array { path, bytes: data.split_off(..shape.byte_count()).unwrap().into(), shape }
        };
        let [inputs, outputs] = ["inputs", "outputs"].map(|key| {
            from_value::<Vec<_>>(entry[key].clone()).unwrap().into_iter().map(&mut array).collect()
        });
        let size = |(name, size): (&String, &Json)| (name.clone(), size.as_u64().unwrap() as usize);
        let dims = entry["convert"].as_object().map(|dims| dims.iter().map(size).collect());
        Self { file: stem.with_extension("jax"), inputs, outputs, dims }
    }

    pub fn export(&self) -> Export {
        Export::open(&self.file).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn upload(&self, client: &Client) -> Vec<Buffer> {
        self.inputs.iter().map(|input| input.upload(client)).collect()
    }

    /// Calls the function in order, and by JAX's paths.
    pub fn check(&self, client: &Client, export: &Export) {
        let model = Model::new(client, export).unwrap_or_else(|error| panic!("{error}"));
        let buffers = self.upload(client);
        let named =
            self.inputs.iter().zip(&buffers).zip(export.parameters()).filter(|(_, leaf)| leaf.is_used());
        self.assert_gave(model.call_named(named.map(|((input, buffer), _)| (&input.path, buffer))));
        self.assert_gave(model.call(buffers));
    }

    #[track_caller]
    pub fn assert_gave(&self, results: pjrt::Result<Results>) {
        let what = self.file.display().to_string();
        let results = results.unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(results.len(), self.outputs.len(), "{what}");
        for (ours, jaxs) in results.iter().zip(&self.outputs) {
            let named = results.by_path(&jaxs.path).unwrap_or_else(|error| panic!("{what}: {error}"));
            assert!(std::ptr::eq(named, ours) && *ours.shape() == jaxs.shape, "{what}: {}", jaxs.path);
            jaxs.assert_near(&ours.to_bytes().unwrap_or_else(|error| panic!("{what}: {error}")), &what);
        }
    }
}
