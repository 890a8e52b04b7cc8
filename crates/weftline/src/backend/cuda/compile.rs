//! From CUDA source to an image that the driver can load, through the kernel cache.

use super::nvrtc::{Compiler, Output, Target};
use super::{names, ptx, signature, standard};
use crate::backend::Source;
use crate::backend::cache::{self, DiskCache};
use crate::backend::headers::Headers;
use crate::backend::probe::ask_together;
use crate::error::Result;

/// Everything that a compilation depends on.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub target: Target,
    pub source: &'a Source,
    pub text: &'a str,
    /// An expression that the image must have a kernel for, such as a template's instance.
    pub instance: Option<&'a str>,
}

pub(super) struct Image {
    pub ptx: String,
    /// Empty if NVRTC does not know the device, so that the driver must finish the job.
    pub cubin: Vec<u8>,
    /// The symbol of the request's `instance`, or empty.
    pub instance: String,
    /// A line for each kernel whose types are known: its symbol, a space, and the answer that `signature` reads.
    pub signatures: String,
}

impl Request<'_> {
    /// Gives `load` the cached image or, if there is none or it refuses that one, a new one.
    pub fn build<T>(self, cache: &DiskCache, load: impl Fn(&Image) -> Result<T>) -> Result<T> {
        let key = || self.headers().filter(|headers| headers.are_all_known).map(|headers| self.key(headers));
        let before = key();
        let cached = before.and_then(|key| cache.load(&[&key.to_le_bytes()])).and_then(|entry| Image::decode(&entry));
        if let Some(Ok(loaded)) = cached.as_ref().map(&load) {
            return Ok(loaded);
        }
        let image = self.compile()?;
        let loaded = load(&image)?;
        // A header may have been saved meanwhile.
        if let Some(key) = before.filter(|_| key() == before) {
            cache.store(&[&key.to_le_bytes()], &image.encode());
        }
        Ok(loaded)
    }

    pub fn fingerprint(self) -> Option<u128> {
        self.headers().map(|headers| self.key(headers))
    }

    fn headers(self) -> Option<Headers> {
        Headers::of(self.text, &self.source.options, standard::is_compilers_own)
    }

    fn key(self, headers: Headers) -> u128 {
        let Self { target, source, text, instance } = self;
        let settings =
            format!("CUDA {target:?} {instance:?} {:?} {} {}", source.options, source.learns_types, headers.digest);
        cache::hash(&[settings.as_bytes(), text.as_bytes(), standard::PRELUDE.as_bytes()])
    }

    pub fn compile(self) -> Result<Image> {
        let (compiler, options) = (Compiler::find(self.target)?, &self.source.options);
        let expressions: Vec<String> = self.instance.into_iter().map(Into::into).collect();
        // Source that was written for NVRTC may define the standard names itself, so it is tried without them first.
        let attempt = |adds_standard| {
            compiler.compile(self.text, &expressions, options, adds_standard).map(|output| (output, adds_standard))
        };
        let (Output { ptx, cubin, mut symbols }, adds_standard) = attempt(false).or_else(|_| attempt(true))?;
        let instance = symbols.pop().unwrap_or_default();

        let kernels: Vec<(String, String)> = match self.instance {
            _ if !self.source.learns_types => Vec::new(),
            Some(expression) => vec![(instance.clone(), expression.into())],
            None => ptx::read(&ptx)
                .entries
                .into_iter()
                .map(|entry| (entry.symbol.clone(), names::source_name(&entry.symbol)))
                .collect(),
        };
        let answers = ask_together(&kernels, &|kernels| {
            let questions: Vec<_> = kernels.iter().map(|(_, expression)| signature::question(expression)).collect();
            compiler.lower(&signature::with_templates(self.text), &questions, options, adds_standard).ok()
        });
        let line = |((symbol, _), answer): (&(String, _), Option<String>)| Some(format!("{symbol} {}\n", answer?));
        Ok(Image { ptx, cubin, instance, signatures: kernels.iter().zip(answers).filter_map(line).collect() })
    }
}

impl Image {
    fn encode(&self) -> Vec<u8> {
        [self.ptx.as_bytes(), self.instance.as_bytes(), self.signatures.as_bytes(), &self.cubin].join(&0)
    }

    fn decode(entry: &[u8]) -> Option<Self> {
        let mut parts = entry.splitn(4, |byte| *byte == 0);
        let mut text = || Some(str::from_utf8(parts.next()?).ok()?.to_owned());
        Some(Self { ptx: text()?, instance: text()?, signatures: text()?, cubin: parts.next()?.into() })
    }
}
