//! `pageblind demo`.

use std::{fs, process::Command};

use tempfile::TempDir;

const CAMERA: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../audit/tests/pictures/camera.jpg"
);

/// Runs `script` in a fresh folder, and gives its status and all that it printed.
fn shell(script: &str) -> (TempDir, i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .args(["-ec", &format!("exec 2>&1; {script}")])
        .current_dir(&folder)
        .env("PAGEBLIND", env!("CARGO_BIN_EXE_pageblind"))
        .env("CAMERA", CAMERA)
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .output()
        .unwrap();
    (
        folder,
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn draws_a_picture_under_every_defence() {
    let (folder, status, said) =
        shell(r#"djpeg -scale 1/4 "$CAMERA" | cjpeg >in.jpg; "$PAGEBLIND" demo in.jpg -o out.png"#);
    assert_eq!(status, 0, "{said}");
    assert!(
        fs::read(folder.path().join("out.png"))
            .unwrap()
            .starts_with(b"\x89PNG")
    );
    assert_eq!(said.matches(", in rows ").count(), 4 * 7, "{said}");
    let native = said
        .split("native")
        .nth(1)
        .unwrap()
        .split([' ', ','])
        .find_map(|word| word.parse::<f64>().ok());
    assert!(native.unwrap() >= 0.95, "{said}");
    assert!(said.contains("selective") && said.contains("From a model"));
}

#[test]
fn bad_input_is_named() {
    let gray = |width, height| {
        format!(
            "(echo P5 {width} {height} 255; head -c {} /dev/zero) | cjpeg >in.jpg",
            width * height
        )
    };
    let copy = r#"cp "$CAMERA" in.jpg"#;
    for (prepare, output, cause) in [
        ("true", "out.png", "cannot read in.jpg"),
        ("echo hello >in.jpg", "out.png", "not a JPEG"),
        ("ln -s /dev/zero in.jpg", "out.png", "not a JPEG"),
        (
            r#"head -c 9000 "$CAMERA" >in.jpg"#,
            "out.png",
            "unexpected end of data",
        ),
        (
            r#"jpegtran -progressive "$CAMERA" >in.jpg"#,
            "out.png",
            "only baseline",
        ),
        (
            r#"(head -c 20 "$CAMERA"; printf xx; tail -c +21 "$CAMERA") >in.jpg"#,
            "out.png",
            "djpeg rejects it",
        ),
        (&gray(16, 500), "out.png", "16x500 is too small"),
        (&gray(4000, 3000), "out.png", "4000x3000 is too large"),
        (copy, "no/out.png", "cannot write no/out.png"),
        (copy, "./in.jpg", "the picture itself"),
        (
            &format!("{copy}; PATH=."),
            "out.png",
            "apt install libjpeg-turbo-progs",
        ),
    ] {
        let (folder, status, said) = shell(&format!(
            r#"{prepare}; "$PAGEBLIND" demo in.jpg -o {output}"#
        ));
        assert!(
            status == 2 && said.contains(cause) && said.lines().count() == 1,
            "{prepare}: {said}"
        );
        assert!(!folder.path().join("out.png").exists());
    }
}
