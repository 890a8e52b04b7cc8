//! Runs the examples as their users do, on the host and on OpenCL.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::tempdir;

const DEVICES: [&str; 2] = ["host", "opencl"];

/// Goes through Cargo, which does not otherwise promise a test that the examples are up to date.
fn run(example: &str, device: &str, arguments: &[&str]) -> Output {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--example", example]).args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.arg("--").args(arguments).env("WEFTLINE_DEVICE", device).env("POCL_DEVICES", "pthread pthread");
    cargo.output().unwrap()
}

fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(output: Output, reason: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(reason), "expected {reason:?} in {message:?}");
}

/// The rest of the line that starts with `label`.
fn field<'a>(printed: &'a str, label: &str) -> &'a str {
    printed
        .lines()
        .find_map(|line| line.strip_prefix(label))
        .unwrap_or_else(|| panic!("no {label:?} in {printed}"))
        .trim()
}

fn pixels(path: &Path, size: u32) -> Vec<[u8; 3]> {
    let mut reader = png::Decoder::new(std::io::Cursor::new(std::fs::read(path).unwrap())).read_info().unwrap();
    assert_eq!(reader.info().size(), (size, size));
    let mut pixels = vec![[0; 3]; (size * size) as usize];
    reader.next_frame(pixels.as_flattened_mut()).unwrap();
    pixels
}

#[test]
fn axpy_prints_its_result() {
    for device in DEVICES {
        assert_eq!(printed(run("axpy", device, &[])), "[12.0, 14.0, 16.0, 18.0]\n");
    }
}

#[test]
fn kmeans_finds_the_corners_with_the_same_bits_on_every_device() {
    let [first, second] =
        DEVICES.map(|device| printed(run("kmeans", device, &["--points", "20000", "--clusters", "4"])));
    assert_eq!(first, second);
    let numbers = |line: &str| Vec::from_iter(line.split(' ').filter_map(|word| word.parse::<f64>().ok()));
    let centres = Vec::from_iter(first.lines().skip(1).map(numbers));
    assert_eq!(centres.len(), 4);
    for (centre, [x, y]) in centres.iter().zip([[1e3, 1e3], [2e3, 1e3], [1e3, 2e3], [2e3, 2e3]]) {
        assert!((centre[0] - x).abs() < 15.0 && (centre[1] - y).abs() < 15.0 && centre[2] == 5000.0, "{first}");
    }
    assert_refused(run("kmeans", "host", &["--points", "3"]), "--points from that");
}

#[test]
fn the_examples_of_work_groups_run() {
    for device in DEVICES {
        assert!(printed(run("matmul", device, &[])).starts_with("multiplied 300 × 500 by 500 × 200 on "));
        assert!(printed(run("transpose", device, &[])).starts_with("transposed 700 × 300 on "));
        let expected = "[1.0, 2.0, 3.0] -> [0.090, 0.245, 0.665]\n[1000.0, 1000.0, -1000.0] -> [0.500, 0.500, 0.000]\n";
        assert_eq!(printed(run("softmax", device, &[])), expected);
    }
}

fn cg_on(text: impl AsRef<[u8]>, device: &str) -> Output {
    let folder = tempdir().unwrap();
    let path = folder.path().join("matrix.mtx");
    std::fs::write(&path, text).unwrap();
    run("cg", device, &[path.to_str().unwrap()])
}

#[test]
fn cg_counts_the_iterations_that_scipy_does_plain_and_recorded() {
    for device in DEVICES {
        for mode in [&[][..], &["--record", "--repeat", "2"]] {
            let printed = printed(run("cg", device, &[&["--size", "32"], mode].concat()));
            assert_eq!(field(&printed, "iterations"), "62");
            assert!(field(&printed, "residual").parse::<f64>().unwrap() < 1e-8, "{printed}");
        }
    }
}

#[test]
fn cg_reads_a_matrix_however_it_is_written_and_needs_an_iteration_for_each_row() {
    let files = [
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 5\n1 1 4\n2 1 -1\n2 2 3\n3 2 -1\n3 3 7\n",
        "\u{feff}%%MatrixMarket Matrix Coordinate Integer General\r\n% comment\r\n\r\n3 3 8\r\n1\t1\t4\r\n2 1 -1\r\n\
         1 2 -1\r\n  2 2 3\r\n3 2 -1\r\n\r\n2 3 -1\r\n3 3 5\r\n3 3 2",
    ];
    for (text, device) in files.into_iter().zip(DEVICES) {
        let printed = printed(cg_on(text, device));
        assert_eq!((field(&printed, "matrix"), field(&printed, "iterations")), ("3 rows, 7 entries", "3"));
        assert!(field(&printed, "residual").parse::<f64>().unwrap() < 1e-14, "{printed}");
    }
}

#[test]
fn cg_reads_every_form_that_scipy_does() {
    let upper = "%MatrixMarket matrix coordinate double hermitian\n3 3 5\n1 1 4\n1 2 -1\n2 2 +3\n2 3 -1\n3 3 7";
    let (mut gzip, mut bzip2) = (Vec::new(), Vec::new());
    flate2::read::GzEncoder::new(upper.as_bytes(), Default::default()).read_to_end(&mut gzip).unwrap();
    bzip2::read::BzEncoder::new(upper.as_bytes(), Default::default()).read_to_end(&mut bzip2).unwrap();
    let texts = [
        upper,
        "%%MatrixMarket matrix array real general\n3 3\n4\n-1\n0\n-1\n3\n-1\n0\n-1\n0.7D+1",
        "%%MatrixMarket matrix array integer symmetric\n3 3\n4\n-1\n0\n3\n-1\n7",
    ];
    let outcome = |file: &[u8]| {
        let printed = printed(cg_on(file, "host"));
        assert!(field(&printed, "residual").parse::<f64>().unwrap() < 1e-8, "{printed}");
        ["matrix", "iterations", "residual"].map(|label| field(&printed, label).to_owned())
    };
    let lower = outcome(b"%%MatrixMarket matrix coordinate real symmetric\n3 3 5\n1 1 4\n2 1 -1\n2 2 3\n3 2 -1\n3 3 7");
    for file in texts.map(str::as_bytes).into_iter().chain([&gzip[..], &bzip2]) {
        assert_eq!(outcome(file), lower);
    }
    assert_eq!(
        outcome(b"%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 2")[..2],
        ["2 rows, 2 entries", "1"]
    );
    let rounded = b"%%MatrixMarket matrix coordinate real general\n2 2 4\n1 1 4\n2 1 1.7365319\n1 2 1.736532\n2 2 5";
    assert_eq!(outcome(rounded)[0], "2 rows, 4 entries");
    assert_refused(cg_on(&gzip[..gzip.len() - 9], "host"), "matrix.mtx\": line ");
}

#[test]
fn cg_says_what_is_wrong_with_a_matrix() {
    assert_refused(cg_on("", "host"), "expected a Matrix Market file");
    for (rest, reason) in [
        ("vector array real general\n1\n1", "line 1, \"%%MatrixMarket vector array real general\": expected `matrix`"),
        ("matrix coordinate complex hermitian\n1 1 1\n1 1 1 0", "the matrix is complex"),
        ("matrix coordinate real skew-symmetric\n2 2 1\n2 1 1", "skew-symmetric matrix is not positive definite"),
        ("matrix array real general\n2 2\n4\n1 1\n4", "line 4, \"1 1\": expected one value"),
        ("matrix array real symmetric\n2 2\n4\n1\n1\n4", "line 2, \"2 2\": this announces 3 entries, but 4 follow"),
        ("matrix array real general\n9999999999999 9999999999999\n1", "but 1 follow"),
        ("matrix coordinate pattern general\n1 1 1\n1", "line 3, \"1\": expected a row and a column"),
    ] {
        assert_refused(cg_on(format!("%%MatrixMarket {rest}"), "host"), reason);
    }
    for (rest, reason) in [
        ("general\n% only a comment", "ends before its sizes"),
        ("general\n2 3 2\n1 1 1\n2 2 1", "expected a square matrix"),
        ("general\n2 2 99999999999999\n1 1 1", "announces 99999999999999 entries, but 1 follow"),
        ("general\n99999999999 99999999999 1\n1 1 1", "an entry in every row"),
        ("general\n2 2 2\n1 1 1\n\n2 2 1,5", "line 5, \"2 2 1,5\""),
        ("general\n2 2 2\n0 0 1\n1 1 1", "line 3, \"0 0 1\": expected a row and a column, counted from 1"),
        ("general\n2 2 2\n1 1 1\n3 2 1", "line 4, \"3 2 1\": the matrix has only 2 rows"),
        ("general\n1 1 1\n18446744073709551615 1 1", "the matrix has only 1 rows"),
        ("general\n1 1 1\n1 1 nan", "not finite"),
        ("general\n2 2 3\n1 1 4\n2 2 4\n1 2 1", "not symmetric: (1, 2) is 1, but (2, 1) is 0"),
        ("symmetric\n2 2 4\n1 1 4\n2 2 4\n2 1 1\n1 2 1", "only the lower triangle"),
        ("symmetric\n2 2 2\n1 1 4\n2 1 1", "not positive definite: (2, 2) is 0"),
        ("symmetric\n2 2 3\n1 1 1\n2 1 -1\n2 2 1", "singular"),
    ] {
        assert_refused(cg_on(format!("%%MatrixMarket matrix coordinate real {rest}"), "host"), reason);
    }
}

#[test]
fn cg_stops_on_the_device_when_it_cannot_converge() {
    for device in DEVICES {
        let indefinite = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 1\n2 1 -5\n2 2 2";
        assert_refused(cg_on(indefinite, device), "not positive definite");
        let output = run("cg", device, &["--size", "32", "--max-iterations", "7"]);
        assert_eq!(field(&String::from_utf8_lossy(&output.stdout), "iterations"), "7");
        assert_refused(output, "no convergence in 7 iterations");
    }
}

#[test]
fn julia_draws_the_set_of_each_constant() {
    for device in DEVICES {
        let folder = tempdir().unwrap();
        let arguments = ["--constant", "0,0", "--constant", "-1,0", "--output", folder.path().to_str().unwrap()];
        printed(run("julia", device, &arguments));
        let [disc, basilica] = [0, 1].map(|index| pixels(&folder.path().join(format!("julia-{index}.png")), 512));
        let inside = disc[256 * 512 + 256];
        let pixel_area = (3.25f64 / 512.0).powi(2);
        let area = |pixels: &[[u8; 3]]| pixels.iter().filter(|&&pixel| pixel == inside).count() as f64 * pixel_area;
        assert!((area(&disc) - std::f64::consts::PI).abs() < 0.01, "{}", area(&disc));
        assert!((area(&basilica) - 1.41).abs() < 0.02, "{}", area(&basilica));
    }
}

/// A size that no group divides, and an odd number of steps.
fn heat(arguments: &[&str]) -> (String, Vec<[u8; 3]>) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("heat.png");
    let common = ["--size", "100", "--output", path.to_str().unwrap()];
    let steps: &[&str] = if arguments.contains(&"--steps") { &[] } else { &["--steps", "21"] };
    (printed(run("heat", "host", &[&common, steps, arguments].concat())), pixels(&path, 100))
}

#[test]
fn heat_spreads_one_cell_a_step() {
    let warm = |steps: &str| {
        let (_, pixels) = heat(&["--steps", steps]);
        (0..100).filter(|row| pixels[row * 100 + 85] != pixels[0] && *row > 50).collect::<Vec<_>>()
    };
    assert_eq!(warm("0"), Vec::from_iter(80..87));
    assert_eq!(warm("2"), Vec::from_iter(78..89));
}

#[test]
fn heat_gives_the_same_bits_however_it_runs() {
    let (expected, picture) = heat(&["--tiles", "1"]);
    assert_eq!(field(&expected, "checksum"), "6b43a86dc6b81e38");
    assert_ne!(field(&heat(&["--steps", "20"]).0, "checksum"), field(&expected, "checksum"));
    for arguments in [
        "--devices host",
        "--tiles 7 --record",
        "--devices opencl:0,host --tiles 3 --no-zero-copy",
        "--devices opencl",
        "--devices opencl --record --no-zero-copy",
        "--devices opencl:0,opencl:1",
        "--devices opencl:0,host,opencl:1 --record --no-zero-copy",
        "--devices opencl --memory-limit 20KB",
        "--devices opencl:0,opencl:1 --memory-limit 10KB --record",
    ] {
        let (printed, pixels) = heat(&Vec::from_iter(arguments.split(' ')));
        assert_eq!(field(&printed, "checksum"), field(&expected, "checksum"), "{arguments}");
        assert!(pixels == picture, "{arguments}");
    }
}

#[test]
fn heat_moves_only_the_halo_rows() {
    let per_step = |arguments: &str| {
        let (printed, _) = heat(&Vec::from_iter(arguments.split(' ')));
        Vec::from_iter(field(&printed, "bytes moved per step:").split(' ').filter_map(|word| word.parse::<u64>().ok()))
    };
    assert_eq!(per_step("--devices opencl --no-zero-copy"), [0, 0, 0]);
    assert_eq!(per_step("--devices opencl:0,opencl:1"), [0, 0, 0]);
    assert_eq!(per_step("--devices host,opencl --no-zero-copy"), [400, 400, 0]);
    assert_eq!(per_step("--devices host,opencl --no-zero-copy --record"), [400, 400, 0]);
    let [up, down, direct] = per_step("--devices opencl:0,opencl:1 --no-zero-copy")[..] else { panic!() };
    assert_eq!((up + direct, down + direct), (800, 800));
    assert!(per_step("--devices opencl --memory-limit 20KB")[0] >= 20_000);
}

#[test]
fn shallow_water_keeps_its_water_and_gives_the_same_bits_however_it_runs() {
    let sea = |arguments: &str| {
        let folder = tempdir().unwrap();
        let common = ["--size", "50", "--picture-every", "15", "--output", folder.path().to_str().unwrap()];
        let printed =
            printed(run("shallow_water", "host", &[&common, &Vec::from_iter(arguments.split(' '))[..]].concat()));
        let picture = |step| folder.path().join(format!("shallow_water-{step}.png"));
        let pictures = [15, 30, 33].map(picture).map(|path| path.exists().then(|| pixels(&path, 50)));
        (["checksum", "mean depth", "simulated time"].map(|label| field(&printed, label).to_owned()), pictures)
    };
    let (start, first, end) = (sea("--steps 0"), sea("--steps 15"), sea("--steps 33"));
    let number = |text: &str| text.parse::<f64>().unwrap();
    assert!((number(&start.0[1]) - number(&end.0[1])).abs() < 1e-5, "{:?} {:?}", start.0, end.0);
    // Waves cross 0.4 cells a step, no slower than in calm water and no faster than twice that.
    let in_calm_water = 33.0 * 0.4 / 9.81f64.sqrt();
    assert!((0.5 * in_calm_water..in_calm_water).contains(&number(&end.0[2])), "{:?}", end.0);
    assert!(end.1.iter().all(Option::is_some) && end.1[0] == first.1[0] && end.1[0] != end.1[1]);
    for arguments in ["--record", "--devices opencl --record", "--devices opencl:0,host --record --no-fusion"] {
        assert!(sea(&format!("--steps 33 {arguments}")) == end, "{arguments}");
    }
}

#[test]
fn bad_options_are_refused_by_name() {
    assert_refused(run("heat", "host", &["--memory-limit", "lots"]), "--memory-limit");
    assert_refused(run("heat", "opencl", &["--memory-limit", "1KB"]), "1000");
    assert_refused(run("heat", "host", &["--size", "0"]), "must be from 1 to 32768");
    assert_refused(run("heat", "host", &["--devices", "host,abacus"]), "abacus");
    assert_refused(run("shallow_water", "host", &["--picture-every", "0"]), "--picture-every");
    assert_refused(run("shallow_water", "host", &["--size", "4", "--output", "absent"]), "cannot write");
    assert_refused(run("julia", "host", &["--constant", "1"]), "expected two numbers");
    assert_refused(run("cg", "host", &["--recrod"]), "unexpected argument \"--recrod\"");
    assert_refused(run("cg", "host", &["absent.mtx"]), "cannot read \"absent.mtx\"");
}
