//! The table of the ways in which plugins differ.
//!
//! Each row names a behaviour, says where it was seen, and gives the condition under which it is assumed.
//! "The CPU plugin" is xla-cpu-pjrt 0.0.1, of API 0.81. CUDA plugins have the version of their JAX.

use pjrt_sys::PJRT_Extension_Type;

use crate::ApiVersion;
use crate::raw::Api;

/// What the conditions in the table are made of.
struct Plugin {
    cpu: bool,
    tpu: bool,
    cuda: bool,
    /// Built on XLA's GPU client, under any name.
    gpu: bool,
    version: ApiVersion,
}

impl Plugin {
    fn before(&self, minor: i32) -> bool {
        self.version < ApiVersion::new(0, minor)
    }
}

macro_rules! quirks {
    (|$plugin:ident| $($(#[$doc:meta])* $name:ident: $condition:expr,)*) => {
        /// The behaviours of one plugin that the library has to allow for.
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct Quirks {
            $($(#[$doc])* pub $name: bool,)*
        }

        impl Quirks {
            #[cfg(feature = "test-util")]
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            #[cfg(any(test, fuzzing))]
            pub const ALL: Self = Self { $($name: true,)* };

            fn from_table($plugin: &Plugin, forced: &[String]) -> Self {
                Self { $($name: $condition || forced.iter().any(|name| name == stringify!($name)),)* }
            }
        }
    };
}

quirks! { |plugin|
    // Starting

    /// The plugin exits if a `TPU_*_BOUNDS` variable has four axes. Seen on libtpu 0.0.1 and 0.0.19.
    exits_on_fourth_axis: plugin.tpu && plugin.before(74),
    /// The plugin learns its place in a job from the hardware, and refuses `node_id` and `num_nodes`. Seen on every libtpu.
    refuses_node_options: plugin.tpu,
    /// The plugin says nothing of a client option that it does not know. Seen on the CPU plugin.
    ignores_unknown_options: plugin.cpu,
    /// The plugin takes its number of devices only from `cpu_device_count`, while JAX also takes it from
    /// `--xla_force_host_platform_device_count`. Seen on the CPU plugin.
    ignores_device_count_flag: plugin.cpu,
    /// The plugin ignores a topology's name, and takes the cluster from options that it does not check. Seen on
    /// CUDA 0.10.2 to 0.12.1.
    takes_topology_from_options: plugin.gpu,

    /// The plugin takes every GPU and three quarters of their memory unless its options say otherwise, and leaves JAX's
    /// variables to the framework. Seen on CUDA 0.10.2 to 0.12.1.
    takes_gpus_from_options: plugin.gpu,

    /// The plugin's devices' `coords` are places in a torus of links. True of any TPU. A GPU's only number its hosts.
    has_torus: plugin.tpu,

    // Memory

    /// All its kinds of memory are the host's: dense, unpadded, and usable for one another. True of any CPU.
    has_one_address_space: plugin.cpu,
    /// The plugin's device pointers are CUDA's, and its hardware ids are CUDA's ordinals.
    #[cfg_attr(not(feature = "dlpack"), expect(dead_code))]
    has_cuda_pointers: plugin.cuda,
    /// The plugin puts each large array in fresh, ordinary pages, whose faults cost more than filling them. Seen on the CPU plugin.
    uploads_to_small_pages: plugin.cpu,
    /// The plugin crashes on a raw copy from a buffer whose memory is still to come. Seen on the CPU plugin.
    crashes_on_early_raw_copy: plugin.cpu,
    /// Destroying the handle of a donated buffer blocks until its run has started. Seen on the CPU plugin.
    blocks_on_releasing_donated: plugin.cpu,
    /// The plugin chooses no layout for foreign memory, and aborts when asked for it. Seen on CUDA 0.10.2 and 0.11.0.
    needs_layout_of_foreign_memory: plugin.gpu && plugin.before(115),

    // Compiling

    /// The plugin's programs are machine code for this processor, and call the handlers of XLA's host platform.
    runs_host_code: plugin.cpu,
    /// The plugin's client holds no hardware, so another process can make the same one and compile for it. True of any CPU.
    has_repeatable_clients: plugin.cpu,
    /// Unless told otherwise, the plugin's code for the host drops NaN in `min` and `max`, which JAX turns off. Seen on
    /// the CPU plugin; the others have the same compiler for what is computed on the host.
    defaults_to_fast_min_max: plugin.cpu || plugin.gpu || plugin.tpu,
    /// The plugin's code for the host reads past an array in an unstable sort whose comparator is not strict, such as
    /// `LE`. Seen on the CPU plugin; the others have the same compiler for what is computed on the host.
    crashes_in_unstable_sort: plugin.cpu || plugin.gpu || plugin.tpu,
    /// With that turned off, its reductions by `max` and `min` are not vectorised. Seen on the CPU plugin.
    is_slow_to_keep_nan: plugin.cpu,
    /// The plugin's collectives drop NaN in `max` and `min`. Seen on the CPU plugin, and in JAX 0.12.2.
    drops_nan_in_collectives: plugin.cpu,
    /// The plugin gives a handler's arrays whichever layouts suit the operations around it. Seen on the CPU plugin, whose
    /// assignment of layouts the GPU's shares.
    chooses_layouts_of_handlers: plugin.cpu || plugin.gpu,
    /// The plugin folds convolutions, gathers, comparisons and more of constants wrongly, or takes minutes to. Seen on the CPU plugin.
    misfolds_constants: plugin.cpu,
    /// The plugin miscomputes or crashes on windows that crop, reverse, pad or reorder. Seen on the CPU plugin, and for
    /// cropping on a third party's build of API 0.115.
    misreads_windows: plugin.cpu,
    /// The plugin merges two dynamic slices by adding their indices, before it clamps them. Seen on the CPU plugin.
    merges_slices_unclamped: plugin.cpu,
    /// The plugin drops the maximum of a clamp and its lower bound, although the bounds may cross. Seen on the CPU plugin.
    takes_bounds_as_ordered: plugin.cpu,
    /// The plugin drops a sum with zero, and takes `[-0, 1, 2]` for an `iota`. Seen on the CPU plugin.
    mistakes_zeros: plugin.cpu,
    /// The plugin fuses an update in place with the reading of the elements that it overwrites. Seen on the CPU plugin.
    overwrites_updates: plugin.cpu,
    /// The plugin miscomputes, refuses or crashes on some operations of booleans, 4-bit integers and `bf16`. Seen on the CPU plugin.
    mishandles_narrow_types: plugin.cpu,
    /// The plugin cannot compile quantised types or `dense_resource` constants. Seen on the CPU plugin.
    lacks_quantization_and_resources: plugin.cpu && plugin.before(82),
    /// The plugin unescapes Shardy's attributes as C, and crashes on a mesh or an axis whose name has a backslash or is not
    /// ASCII. Seen on the CPU plugin, and not in JAX 0.12.2.
    crashes_on_escaped_mesh_names: plugin.cpu && plugin.before(82),
    /// The plugin aborts on a parameter of `main` whose sharding is manual. Seen on the CPU plugin.
    aborts_on_manual_parameter: plugin.cpu,
    /// The plugin aborts on a result with a dynamic dimension that is not row-major. Seen on the CPU plugin.
    aborts_on_reordered_dynamic_result: plugin.cpu,
    /// The plugin aborts on the 64-bit instruction ids of recent HLO protos. Seen on libtpu 0.0.19, of API 0.73.
    aborts_on_wide_instruction_ids: plugin.before(81),
    /// The plugin needs a client to compile, and does not say so. Seen on the CPU plugin.
    cannot_compile_for_topology: plugin.cpu,
    /// The plugin's phases take any topology for one slice, and crash on several. Seen on libtpu 0.0.55.
    compiles_phases_for_one_slice: plugin.tpu,
    /// The plugin serialises a loaded executable without its machine code, and reports success. Seen on the CPU plugin.
    loses_code_of_loaded_executable: plugin.cpu,

    /// The plugin maps each kernel by itself, and crashes at `vm.max_map_count`. Seen on the CPU plugin.
    crashes_without_mappings: plugin.cpu,

    // Running

    /// Two threads cannot wait for one event, which stores its outcome without a lock. Read in XLA's source;
    /// 0.81 is the oldest version that is known to be safe.
    awaits_events_without_lock: plugin.before(81),
    /// The plugin aborts on a failed argument that it has to copy, and on one of a run on several devices. Seen on
    /// the CPU plugin.
    aborts_on_failed_argument: plugin.cpu,
    /// The plugin looks for failed arguments and only then waits for them, so it takes one that fails meanwhile
    /// for good. Seen on CUDA 0.10.2 to 0.11.2.
    misses_late_failures: plugin.gpu && plugin.before(116),
    /// The plugin frees twice a donatable argument that is borrowed and returned unchanged. Seen on CUDA 0.10.2 and 0.11.0.
    frees_borrowed_donor_twice: plugin.gpu && plugin.before(115),
    /// Only a chunk ends the wait of a `recv`, even that of an empty array. Seen on CUDA 0.10.2 to 0.12.1.
    needs_chunk_for_empty_recv: plugin.gpu,
    /// The plugin's devices share a pool of threads, which waiting runs and long runs can keep from a collective.
    /// Seen on the CPU plugin.
    shares_threads_between_devices: plugin.cpu,
    /// Each run that inherits a failure keeps a longer message than the last. Seen on the CPU plugin.
    lengthens_inherited_failures: plugin.cpu,
    /// A run that is donated a buffer fails if an unfinished run that reads the buffer does. Seen on the CPU plugin.
    fails_donor_with_reader: plugin.cpu,
    /// The plugin aborts when one device has not reached a collective a minute after another, unless `XLA_FLAGS` raises
    /// the limit. Seen on the CPU plugin. This is needed before a client can tell which platform a plugin is. XLA exits on
    /// a flag that it does not know, and has this one from API 0.81 to that of our header at least.
    times_out_collectives: !plugin.tpu && !plugin.gpu && !plugin.before(81) && plugin.version <= ApiVersion::HEADER,
    /// A device whose handler fails leaves the others waiting at their next collective. Seen on the CPU plugin.
    strands_devices_on_failure: plugin.cpu,
    /// So does a device that cannot allocate its outputs or its scratch memory. Seen on the CPU plugin.
    strands_devices_without_memory: plugin.cpu,
    /// The plugin cannot take thousands of parameters unless they are in one tuple. Seen on libtpu for a v3; JAX does so for any TPU.
    limits_parameters: plugin.tpu,
    /// Each process of a job tunes a part of a program's kernels, and waits a day for the others' results. Read in XLA's source.
    shards_autotuning: plugin.gpu,
}

impl Quirks {
    /// `forced` names the quirks that a test wants the plugin to be taken to have.
    pub fn of(platform: &str, api: &Api, forced: &[String]) -> Self {
        let gpu_extension = PJRT_Extension_Type::PJRT_Extension_Type_Gpu_Custom_Call;
        let plugin = Plugin {
            cpu: platform == "cpu",
            tpu: platform == "tpu",
            cuda: platform == "cuda",
            gpu: matches!(platform, "cuda" | "rocm")
                || api.extensions.iter().any(|link| link.kind == gpu_extension),
            version: api.version,
        };
        Self::from_table(&plugin, forced)
    }

    /// Returns the quirks that bear on one program. Those of code for the host do only if it has some.
    pub fn of_program(self, runs_on_host: bool) -> Self {
        Self {
            defaults_to_fast_min_max: self.defaults_to_fast_min_max && runs_on_host,
            crashes_in_unstable_sort: self.crashes_in_unstable_sort && runs_on_host,
            ..self
        }
    }

    /// Whether a workaround has to know which runs have ended, and how.
    pub fn needs_runs_followed(&self) -> bool {
        self.shares_threads_between_devices
            || self.lengthens_inherited_failures
            || self.fails_donor_with_reader
            || self.aborts_on_failed_argument
    }
}
