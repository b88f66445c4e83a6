//! Container images, which umoci and skopeo make of this machine's files.

use super::{Folder, Launch};

impl Folder {
    #[track_caller]
    pub fn script(&self, text: &str) -> String {
        self.native(&["sh", "-ec", text]).end().success()
    }

    /// Makes the layout `oci` and the archive `image.tar`. They have the folder `root`, to which
    /// `programs` are added with their libraries. `options` are for `umoci config`.
    pub fn make_container(&self, programs: &str, options: &str) -> &Self {
        self.script(&format!(
            "mkdir -p root/usr/bin; ln -s usr/bin root/bin
            for name in {programs}; do
                program=$(command -v $name); cp $program root/usr/bin
                for library in $(ldd $program | grep -o '/[^ ]*'); do cp --parents $library root; done
            done
            umoci init --layout oci; umoci new --image oci:1
            umoci insert --rootless --image oci:1 root /
            umoci config --image oci:1 {options}
            skopeo copy -q oci:oci:1 docker-archive:image.tar:app:1"
        ));
        self
    }
}
