//! Writing named arrays to one file, from one process or from all those of a job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use ::safetensors::tensor::{Metadata, TensorInfo};

use super::header::{MAX_JSON_BYTES, PREFIX, dtype};
use super::partial::PartialFile;
use crate::array::Array;
use crate::array::window::{self, Window};
use crate::job::agreement::Agreement;
use crate::{Error, ErrorKind, Job, Result, Shape};

/// The name under which the format keeps its free-form text.
const RESERVED_NAME: &str = "__metadata__";

/// Named arrays that are about to be saved as one safetensors file, which appears whole or not at all.
///
/// The file holds whole arrays, so [`Tensor::upload_sharded`](super::Tensor::upload_sharded) restores them onto any mesh.
///
/// ```
/// use pjrt::array::{Array, Mesh};
/// use pjrt::safetensors::{Checkpoint, TensorFile};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("step-10.safetensors");
/// let client = pjrt::Client::cpu()?;
/// let bias = Array::from_slice(&Mesh::new(&client, [("x", 4)])?.placement(["x"])?, [4], &[1, 2, 3, 4])?;
/// Checkpoint::new().array("bias", &bias).metadata("step", "10").save(&path)?;
///
/// let halves = Mesh::new(&client, [("x", 2)])?.placement(["x"])?;
/// let bias = TensorFile::open(&path)?.tensor("bias")?.upload_sharded(&halves)?;
/// assert_eq!(bias.shards()[1].to_vec::<i32>()?, [3, 4]);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "call `save` to write it"]
pub struct Checkpoint<'a> {
    arrays: Vec<(String, &'a Array)>,
    metadata: BTreeMap<String, String>,
}

/// Where everything goes in the file.
struct Plan<'a> {
    header: Vec<u8>,
    entries: Vec<Entry<'a>>,
    length: usize,
}

struct Entry<'a> {
    name: &'a str,
    array: &'a Array,
    shape: Shape,
    /// From the end of the header.
    offset: usize,
}

impl<'a> Checkpoint<'a> {
    /// Makes an empty checkpoint. One can also be collected from pairs of a name and an array.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an array.
    pub fn array(mut self, name: impl Into<String>, array: &'a Array) -> Self {
        self.arrays.push((name.into(), array));
        self
    }

    /// Sets free-form text, which [`TensorFile::metadata`](super::TensorFile::metadata) gives back.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Waits for the arrays, and writes them. The host holds one array at a time.
    ///
    /// The data goes to a hidden `.partial` file in the same folder, which is synced and then renamed to `path`. After an
    /// error or a crash, an earlier file at `path` is as it was. The next save to `path` removes what a crash left.
    ///
    /// # Errors
    ///
    /// A repeated name is [`ErrorKind::AlreadyExists`]. An element type that the format lacks, or an array with shards in other
    /// processes, is [`ErrorKind::Unsupported`]. An array whose run failed gives that error.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_alone(path.as_ref())
    }

    fn save_alone(&self, path: &Path) -> Result<()> {
        let plan = self.plan()?;
        let file = plan.create(path)?;
        plan.write(&file, |entry| entry.write_whole(&file, plan.header.len()))?;
        file.commit()
    }

    /// Saves arrays that the processes of a job share, as one file.
    ///
    /// Each writes its own shards, and none needs a whole array.
    ///
    /// Every node must call this, with the same names, shapes, placements and metadata, and a path to one file on a shared file system.
    /// `timeout` is how long a node waits for the others, before writing and again after it. If any node fails, all do. Where
    /// each node's client has only its own devices, as on the CPU, the file has node 0's arrays.
    pub fn save_in_job(&self, job: &Job, path: impl AsRef<Path>, timeout: Duration) -> Result<()> {
        self.save_together(job, path.as_ref(), timeout)
    }

    fn save_together(&self, job: &Job, path: &Path, timeout: Duration) -> Result<()> {
        let (agreement, plan, mut file) = (Agreement::new(job, "save", timeout), self.plan(), None);
        let digest = plan.as_ref().map(|plan| plan.digest(&self.metadata)).map_err(Clone::clone);
        let name = agreement.decide("plan", digest, || {
            Ok(file.insert(plan.as_ref().map_err(Clone::clone)?.create(path)?).name().into())
        })?;
        let plan = plan?;
        let file = file.map_or_else(|| PartialFile::join(path, &name), Ok);
        let written = file.as_ref().map_err(Clone::clone).and_then(|file| {
            plan.write(file, |entry| entry.write_own_shards(file, plan.header.len(), job.node_id()))
        });
        agreement
            .decide("written", written.map(|()| String::new()), || file?.commit().map(|()| String::new()))
            .map(drop)
    }

    fn plan(&self) -> Result<Plan<'_>> {
        let mut names = HashSet::from([RESERVED_NAME]);
        if let Some((name, _)) = self.arrays.iter().find(|(name, _)| !names.insert(name)) {
            let message = format!("the name {name:.200?} is taken, by another array or by the format");
            return Err(
                Error::new(ErrorKind::AlreadyExists, message).advise("Give each array a name of its own.")
            );
        }
        // The widest first, so that each is aligned to its elements.
        let mut arrays: Vec<_> = self.arrays.iter().collect();
        arrays.sort_by_key(|(name, array)| (Reverse(array.shape().element_type().bits()), name));
        let (mut entries, mut tensors, mut offset) = (Vec::new(), Vec::new(), 0);
        for (name, array) in arrays {
            let described = array.actual_shape().and_then(|shape| Ok((dtype(&shape)?, shape)));
            let (dtype, shape) = described.map_err(|error| error.context(format!("cannot save {name:?}")))?;
            let end = offset + shape.element_count() * shape.element_type().bits() / 8;
            tensors.push((
                name.clone(),
                TensorInfo { dtype, shape: shape.dims().into(), data_offsets: (offset, end) },
            ));
            entries.push(Entry { name, array, shape, offset });
            offset = end;
        }
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot write the checkpoint's header: {cause}"))
                .advise("Use less metadata, or fewer arrays.")
        };
        let text = (!self.metadata.is_empty()).then(|| self.metadata.clone().into_iter().collect());
        let metadata = Metadata::new(text, tensors).map_err(|cause| refuse(&cause))?;
        // In order, so that the same arrays always give the same bytes.
        let mut json = serde_json::to_value(&metadata).map_err(|cause| refuse(&cause))?;
        json.sort_all_objects();
        let mut json = json.to_string().into_bytes();
        json.resize((PREFIX + json.len()).next_multiple_of(64) - PREFIX, b' ');
        if json.len() as u64 > MAX_JSON_BYTES {
            return Err(refuse(&format_args!("it has more than the format's {MAX_JSON_BYTES} bytes")));
        }
        let header = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
        Ok(Plan { length: header.len() + offset, header, entries })
    }
}

impl Plan<'_> {
    fn create(&self, path: &Path) -> Result<PartialFile> {
        let file = PartialFile::create(path, self.length)?;
        file.write_at(0, &self.header).map(|()| file)
    }

    fn write(&self, file: &PartialFile, write: impl Fn(&Entry<'_>) -> Result<()>) -> Result<()> {
        for entry in &self.entries {
            write(entry).map_err(|error| error.context(format!("cannot save {:?}", entry.name)))?;
        }
        file.sync()
    }

    fn digest(&self, metadata: &BTreeMap<String, String>) -> String {
        let entries: Vec<_> =
            self.entries.iter().map(|it| (it.name, &it.shape, it.array.placement().digest())).collect();
        crate::digest::sha256_hex(&[format!("{entries:?} {metadata:?}").as_bytes()])
    }
}

impl Entry<'_> {
    fn write_whole(&self, file: &PartialFile, header: usize) -> Result<()> {
        let mut bytes = self.array.to_bytes()?;
        if self.shape.element_type().bits() == 4 {
            bytes = bytes.chunks_exact(2).map(|pair| pair[0] | pair[1] << 4).collect();
        }
        file.write_at(header + self.offset, &bytes)
    }

    /// A shard is written by the process of the first device that holds it.
    fn write_own_shards(&self, file: &PartialFile, header: usize, node: usize) -> Result<()> {
        let placement = self.array.placement();
        let client = placement.client().inventory();
        if client.addressable.len() == client.devices.len() {
            return if node == 0 { self.write_whole(file, header) } else { Ok(()) };
        }
        let mut own = placement.local_shards();
        own.retain(|(number, _)| placement.is_first_holder_of(*number));
        if own.len() == placement.shard_count() {
            return self.write_whole(file, header);
        }
        if self.shape.element_type().bits() < 8 && !own.is_empty() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "several processes would share the bytes of its 4-bit elements",
            )
            .advise("Replicate it, or convert it to a wider type."));
        }
        let shard = Window::dense(&placement.unstacked(&placement.shard_shape(&self.shape)?));
        for (number, holders) in own {
            let (bytes, ranges) =
                (self.array.shards()[holders[0]].to_bytes()?, placement.ranges(number, self.shape.dims()));
            let windows = (&shard, &Window::dense(self.shape.dims()).at_start_of(&ranges));
            super::runs::for_each_run(
                &window::extents(&ranges),
                self.shape.element_type().bytes(),
                windows,
                &mut |run| file.write_at(header + self.offset + run.to, &bytes[run.from..][..run.length]),
            )?;
        }
        Ok(())
    }
}

impl<'a, N: Into<String>> FromIterator<(N, &'a Array)> for Checkpoint<'a> {
    fn from_iter<I: IntoIterator<Item = (N, &'a Array)>>(arrays: I) -> Self {
        arrays.into_iter().fold(Self::new(), |all, (name, array)| all.array(name, array))
    }
}
