//! Debian's servers on loopback, and clients that check every answer.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread,
};

use super::{Ended, Folder, Launch, Running, data};

const PORT: &str = "18443";
pub const PAGE_BYTES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Nginx,
    Redis,
    Memcached,
    Lighttpd,
}

/// A folder with all that a server needs.
pub struct Site {
    pub kind: Kind,
    pub folder: Folder,
    /// A loopback address of its own, so that no two tests race for a port.
    host: String,
}

impl Site {
    pub fn new(kind: Kind) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(1);
        let [_, _, high, low] = process::id().to_be_bytes();
        let host = format!("127.{high}.{low}.{}", MADE.fetch_add(1, Relaxed) % 250 + 2);
        let site = Self {
            kind,
            folder: Folder::new(),
            host,
        };
        // Workers give up root.
        fs::set_permissions(site.folder.path(""), Permissions::from_mode(0o755)).unwrap();
        site.folder.write("page", data::text(PAGE_BYTES));
        match kind {
            Kind::Nginx => {
                site.client(
                    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert",
                );
                site.configure_nginx("worker_processes 2;", "first");
            }
            Kind::Lighttpd => {
                let settings = format!(
                    "server.document-root = var.CWD\nserver.bind = \"{}\"\nserver.port = {PORT}\n",
                    site.host
                );
                site.folder.write("lighttpd.conf", settings);
            }
            Kind::Redis | Kind::Memcached => {}
        }
        site
    }

    /// `/greeting` answers with `greeting`.
    pub fn configure_nginx(&self, processes: &str, greeting: &str) {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path temporary;"))
            .concat();
        let settings = format!(
            "daemon off; pid pid; error_log stderr; {processes} events {{}}
             http {{ access_log off; sendfile on; {temporary}
               server {{ listen {} ssl; ssl_certificate cert; ssl_certificate_key key; root .;
                 location /greeting {{ return 200 {greeting}; }} }} }}",
            self.address()
        );
        self.folder.write("nginx.conf", settings);
    }

    pub fn address(&self) -> String {
        format!("{}:{PORT}", self.host)
    }

    pub fn command(&self) -> String {
        let host = &self.host;
        match self.kind {
            Kind::Nginx => "nginx -p . -c nginx.conf -e stderr".into(),
            Kind::Redis => format!("redis-server --bind {host} --port {PORT} --protected-mode no"),
            Kind::Memcached => format!("memcached -t 4 -u nobody -U 0 -l {host} -p {PORT}"),
            Kind::Lighttpd => "lighttpd -D -f lighttpd.conf".into(),
        }
    }

    /// Shielded with these options, or else natively. It returns once the server listens.
    pub fn start(&self, options: Option<&[&str]>) -> Running {
        let command = self.command();
        let words = Vec::from_iter(command.split(' '));
        let mut server = match options {
            Some(options) => self.folder.shielded(options, &words),
            None => self.folder.native(&words),
        }
        .start();
        server.wait_until("listener", |_| TcpStream::connect(self.address()).is_ok());
        server
    }

    /// Runs a native client, and gives its output.
    #[track_caller]
    pub fn client(&self, command: &str) -> String {
        let words = Vec::from_iter(command.split(' '));
        self.folder.native(&words).end().success()
    }

    pub fn url(&self, name: &str) -> String {
        let secure = if self.kind == Kind::Nginx { "s" } else { "" };
        format!("http{secure}://{}/{name}", self.address())
    }

    pub fn fetch(&self, name: &str) -> String {
        self.client(&format!("curl -sSfk {}", self.url(name)))
    }

    pub fn redis(&self, command: &str) -> String {
        let output = self.client(&format!("redis-cli -h {} -p {PORT} {command}", self.host));
        output.trim().into()
    }

    /// Makes about this many requests over 8 connections at a time. None may fail.
    pub fn load(&self, requests: usize, keep_alive: bool) {
        match self.kind {
            Kind::Nginx | Kind::Lighttpd => {
                let keep = if keep_alive { "-qk" } else { "-q" };
                let url = self.url("page");
                let report = self.client(&format!("ab {keep} -s 600 -c 8 -n {requests} {url}"));
                let figure = |name: &str| -> Option<usize> {
                    let line = report.lines().find_map(|line| line.strip_prefix(name))?;
                    line.split_whitespace().next()?.parse().ok()
                };
                assert_eq!(
                    ["Complete requests:", "Failed requests:", "Non-2xx responses:", "HTML transferred:"].map(figure),
                    [Some(requests), Some(0), None, Some(requests * PAGE_BYTES)],
                    "{report}"
                );
            }
            // It ends with a failure at the first error from the server.
            Kind::Redis => drop(self.client(&format!(
                "redis-benchmark -h {} -p {PORT} -q -c 8 -k {} -r 5000 -d 100 -t set,get,incr -n {}",
                self.host,
                u8::from(keep_alive),
                requests / 3
            ))),
            Kind::Memcached => thread::scope(|scope| {
                for client in 0..8 {
                    scope.spawn(move || self.store_and_recall(client, requests / 16));
                }
            }),
        }
    }

    fn store_and_recall(&self, client: usize, rounds: usize) {
        let mut server = BufReader::new(TcpStream::connect(self.address()).unwrap());
        for round in 0..rounds {
            let key = format!("{client}-{}", round % 500);
            let value = format!("{round:08}").repeat(1 + round % 500 / 5);
            let size = value.len();
            let request = format!("set {key} 0 0 {size}\r\n{value}\r\nget {key}\r\n");
            server.get_mut().write_all(request.as_bytes()).unwrap();
            let mut stored = String::new();
            server.read_line(&mut stored).unwrap();
            assert_eq!(stored, "STORED\r\n");
            let wanted = format!("VALUE {key} 0 {size}\r\n{value}\r\nEND\r\n");
            let mut answer = vec![0; wanted.len()];
            server.read_exact(&mut answer).unwrap();
            assert_eq!(String::from_utf8_lossy(&answer), wanted);
        }
    }
}

/// Asks a server to end, and checks that it leaves no process behind.
#[track_caller]
pub fn stop(server: Running) -> Ended {
    let group = server.id();
    server.signal(libc::SIGTERM);
    let ended = server.end();
    assert_eq!(super::group::members(group), [0; 0]);
    ended
}
