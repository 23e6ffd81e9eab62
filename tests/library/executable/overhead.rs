//! The costs that can be counted rather than timed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use pjrt::{Arg, Client, CompileOptions, DeviceAssignment, HostArray};

use crate::support::{Child, cpu, install};

/// Counts what Rust code on each thread allocates. The plugin's own `malloc` calls pass it by.
struct Counting;

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

// SAFETY: it passes every request on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[cfg_attr(test, global_allocator)]
static ALLOCATOR: Counting = Counting;

/// How many allocations `work` makes.
pub fn allocated(work: impl FnOnce()) -> usize {
    ALLOCATED.set(0);
    work();
    ALLOCATED.get()
}

/// Doubles each of `count` scalars, and may reuse the first.
fn doubling(count: usize) -> String {
    let list = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let alias = |index| if index == 0 { " {tf.aliasing_output = 0 : i32}" } else { "" };
    let (parameters, types) =
        (list(&|i| format!("%x{i}: tensor<f32>{}", alias(i))), list(&|_| "tensor<f32>".into()));
    let body: String =
        (0..count).map(|i| format!("%y{i} = stablehlo.add %x{i}, %x{i} : tensor<f32>\n")).collect();
    format!(
        "func.func @main({parameters}) -> ({types}) {{\n{body}return {} : {types}\n}}",
        list(&|i| format!("%y{i}"))
    )
}

#[test]
fn a_warm_run_allocates_nothing() {
    let client = cpu().client().build().unwrap();
    for count in [1, 64] {
        let executable = client.compile(doubling(count)).unwrap();
        let arguments: Vec<_> = (0..count).map(|_| client.scalar(1.0_f32).unwrap()).collect();
        let run = || executable.run(&arguments).unwrap().wait().unwrap();
        run();
        assert_eq!(allocated(run), 0);
    }
}

/// The plugin queues this one. The library then has a record of each run, which outlives the wait for a moment.
#[test]
fn a_queued_run_reuses_the_records_of_earlier_ones() {
    let client = cpu().client().build().unwrap();
    let executable = client.compile(doubling(1).replace("<f32>", "<65536xf32>")).unwrap();
    let x = client.buffer(&[1.0_f32; 65536], [65536]).unwrap();
    let warm_up: Vec<_> = (0..40).map(|_| executable.run([&x]).unwrap()).collect();
    warm_up.into_iter().for_each(|outputs| outputs.wait().unwrap());
    assert_eq!(allocated(|| (0..20).for_each(|_| executable.run([&x]).unwrap().wait().unwrap())), 0);
}

#[test]
fn a_run_on_any_device_reuses_what_it_is_donated_and_nothing_else() {
    for device in [0, 2] {
        let client = cpu().client().build().unwrap();
        let options =
            CompileOptions::new().device_assignment(&DeviceAssignment::new(1, 1, [device]).unwrap());
        let executable = client.compile_with(doubling(2), &options).unwrap();
        let on_device = |value: f32| client.upload([]).to(&executable.devices()[0]).copy(&[value]).unwrap();
        let [x, y] = [1.5, 4.0].map(on_device);

        let borrowed = executable.run([&x, &y]).unwrap();
        assert_eq!(x.to_scalar::<f32>().unwrap(), 1.5, "a borrowed argument was overwritten");
        let address = x.view::<f32>().unwrap().as_ptr();
        let donated = executable.run([Arg::Donate(x), Arg::Borrow(&y)]).unwrap();
        assert_eq!(donated[0].view::<f32>().unwrap().as_ptr(), address, "a donated argument was not reused");
        for outputs in [borrowed, donated] {
            assert_eq!(
                outputs.iter().map(|output| output.to_scalar().unwrap()).collect::<Vec<f32>>(),
                [3.0, 8.0]
            );
            assert_eq!(outputs[0].memory().unwrap().devices()[0].id(), device);
        }
    }
}

/// The most that `work` adds to the process's resident memory, the plugin's included.
pub fn peak_growth(work: impl FnOnce()) -> usize {
    let peak = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    };
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = peak();
    work();
    peak().saturating_sub(before)
}

/// The same in units of `bytes`.
fn peak_copies(bytes: usize, work: impl FnOnce()) -> usize {
    (peak_growth(work) + bytes / 2) / bytes
}

#[test]
fn a_transfer_holds_at_most_one_copy_beyond_its_source_and_its_target() {
    let Some(mib) = Child::case() else {
        install("cpu");
        let mut child = Child::new(&std::env::var("TRANSFER_MIB").unwrap_or("64".into()));
        // Freed memory goes back to the system at once, so that none is reused unseen.
        child.0.env("MALLOC_MMAP_THRESHOLD_", "131072");
        return drop(child.passes());
    };
    let dims = [mib.parse::<usize>().unwrap() * 64, 4096];
    let (data, mut back) = (vec![1.0_f32; dims[0] * dims[1]], vec![2.0_f32; dims[0] * dims[1]]);
    let copies = |work: &mut dyn FnMut()| peak_copies(size_of_val(&data[..]), work);
    let client = Client::cpu().unwrap();
    let tensor = format!("tensor<{}x{}xf32>", dims[0], dims[1]);
    let to_columns = format!(
        r#"func.func @main(%x: {tensor}) -> ({tensor} {{mhlo.layout_mode = "{{0,1}}"}}) {{ return %x : {tensor} }}"#
    );
    let rows = client.buffer(&data, dims).unwrap();
    let [columns] = client.compile(to_columns).unwrap().run([&rows]).unwrap().into_array().unwrap();
    columns.wait().unwrap();

    for general in [0, 1] {
        // On the CPU, the one copy that an upload makes is the buffer itself.
        assert!(copies(&mut || client.buffer(&data, dims).unwrap().wait().unwrap()) <= 1);
        assert!(
            copies(&mut || client
                .upload(dims)
                .strides([1, dims[0] as isize])
                .copy(&data)
                .unwrap()
                .wait()
                .unwrap())
                <= 1
        );
        let mut aligned = Some(HostArray::from_slice(&data).unwrap());
        let mut kept = None;
        assert_eq!(copies(&mut || kept = client.upload(dims).zero_copy(aligned.take().unwrap()).ok()), 0);
        assert_eq!(copies(&mut || rows.read_into(&mut back).unwrap()), 0);
        assert!(copies(&mut || columns.read_into(&mut back).unwrap()) <= general);
        // These count their target too.
        assert!(copies(&mut || drop(rows.to_vec::<f32>().unwrap())) <= 1);
        assert!(copies(&mut || drop(columns.download::<f32>().unwrap().wait().unwrap())) <= 2);
        assert_eq!(kept.unwrap().shape().dims(), dims);
        pjrt::test_util::use_general_paths_only(&client);
    }
}

/// `READER_SCALE=10` gives 200 MB of constants and 800,000 shardings.
#[test]
fn the_reader_needs_memory_in_proportion_to_the_program() {
    let Some(scale) = Child::case() else {
        let mut child = Child::new(&std::env::var("READER_SCALE").unwrap_or("1".into()));
        child.0.env("MALLOC_MMAP_THRESHOLD_", "131072");
        return print!("{}", child.passes().stdout);
    };
    let scale: usize = scale.parse().unwrap();
    let constant =
        format!("%c = stablehlo.constant dense<\"0x{}\"> : tensor<125000xf32>\n", "0000803F".repeat(125_000));
    let sharded = r#"%y = stablehlo.negate %x {mhlo.sharding = "{devices=[2]<=[2]}"} : tensor<4xf32> "#;
    for (body, most) in [(constant.repeat(20 * scale), 0), (sharded.repeat(80_000 * scale), 8)] {
        let program = pjrt::Program::from(format!("func.func @main(%x: tensor<4xf32>) {{ {body} return }}"));
        let copies = peak_copies(body.len(), || assert_eq!(program.summary().unwrap().parameters().len(), 1));
        println!("{} bytes: {copies} times that", body.len());
        assert!(copies <= most);
    }
    // In each of these, a few bytes stand for much.
    let each = |count, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<String>();
    let parameters =
        |annotation: &str| each(5000, &|index| format!("%p{index}: tensor<4xf32> {annotation}, "));
    let gather = |index| {
        let groups = format!(r#"mesh = mesh<["x"={}]>, axes = []"#, 500_000 + index);
        format!(
            r#""stablehlo.all_gather"() {{replica_groups = #stablehlo.replica_group_mesh_axes<{groups}>}} : () -> () "#
        )
    };
    for (aliases, parameters, body) in [
        (String::new(), String::new(), each(50, &gather)),
        (format!("!f = ({}i1) -> ()", "i1, ".repeat(20_000)), String::new(), r#""a.b"() : !f "#.repeat(5000)),
        (format!(r#"#n = loc("{}")"#, "n".repeat(100_000)), parameters("loc(#n)"), String::new()),
        (
            format!(r#"#s = "{{devices=[20000]{}0}}""#, "1,".repeat(19_999)),
            parameters("{mhlo.sharding = #s}"),
            String::new(),
        ),
    ] {
        let program = pjrt::Program::from(format!(
            "{aliases}\nfunc.func @main({parameters}%x: i1) {{ {body} return }}"
        ));
        assert!(peak_growth(|| drop(program.summary().unwrap())) < 100 << 20, "{aliases:.20}");
    }
}
