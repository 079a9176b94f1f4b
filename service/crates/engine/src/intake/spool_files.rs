//! The folder of a spool: numbered files with a message on each line. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::source::debezium::Message;

const ID_FILE: &str = "id";
const EXTENSION: &str = "jsonl";

pub(super) struct SpoolFiles {
    folder: PathBuf,
    /// The lock on this file keeps other servers out of the folder.
    _id_file: File,
    /// It is never zero, and stays with the folder.
    pub id: u64,
    /// The files that have not been removed, oldest first.
    files: Vec<SpoolFile>,
    /// The last of them, if messages are still added to it.
    open: Option<File>,
    next_number: u64,
}

#[derive(Clone)]
pub(super) struct SpoolFile {
    path: PathBuf,
    bytes: u64,
}

impl SpoolFiles {
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let mut id_file = File::options().read(true).append(true).create(true).open(folder.join(ID_FILE))?;
        id_file.try_lock().map_err(|_| io::Error::other("another source or server is using it"))?;
        let id = match io::read_to_string(&id_file)?.as_str() {
            "" => {
                let id = u64::from(rand::random::<u32>()) + 1;
                id_file.write_all(id.to_string().as_bytes())?;
                id_file.sync_all()?;
                id
            }
            text => text.parse().map_err(|_| io::Error::other("its file `id` is not a spool's"))?,
        };
        let mut numbered = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse::<u64>().ok());
            if let Some(number) = number.filter(|_| path.extension().is_some_and(|extension| extension == EXTENSION)) {
                numbered.push((number, SpoolFile { bytes: path.metadata()?.len(), path }));
            }
        }
        numbered.sort_by_key(|(number, _)| *number);
        let next_number = numbered.last().map_or(0, |(number, _)| number + 1);
        let files = numbered.into_iter().map(|(_, file)| file).collect();
        Ok(Self { folder: folder.to_owned(), _id_file: id_file, id, files, open: None, next_number })
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Returns once the message is on the disk. A failure ends the file, so that only a last line can be torn.
    pub fn append(&mut self, message: &Message) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut file = match self.open.take() {
            Some(file) => file,
            None => self.begin_file()?,
        };
        file.write_all(&line)?;
        file.sync_data()?;
        self.files.last_mut().into_iter().for_each(|last| last.bytes += line.len() as u64);
        self.open = Some(file);
        Ok(())
    }

    fn begin_file(&mut self) -> io::Result<File> {
        let path = self.folder.join(format!("{}.{EXTENSION}", self.next_number));
        self.next_number += 1;
        let file = File::create_new(&path)?;
        self.files.push(SpoolFile { path, bytes: 0 });
        File::open(&self.folder)?.sync_all()?;
        Ok(file)
    }

    /// Lists the files there are now. Later messages go into another.
    pub fn seal(&mut self) -> Vec<SpoolFile> {
        self.open = None;
        self.files.clone()
    }

    /// Removes the oldest files, whose messages are in the log.
    pub fn remove(&mut self, count: usize) -> io::Result<()> {
        for _ in 0..count {
            fs::remove_file(&self.files[0].path)?;
            self.files.remove(0);
        }
        Ok(())
    }
}

impl SpoolFile {
    /// A last line with no end was never acknowledged, and is left out. Any other that cannot be read is a reject.
    pub fn messages(&self) -> io::Result<Vec<Message>> {
        let content = fs::read(&self.path)?;
        let lines = content.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let message = |line: &[u8]| {
            serde_json::from_slice(line).unwrap_or_else(|error| Message {
                value: line.to_vec().into(),
                problem: Some(format!("{} is damaged: {error}", self.path.display())),
                ..Message::default()
            })
        };
        Ok(lines.map(message).collect())
    }
}
