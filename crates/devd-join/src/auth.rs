//! Mutual authentication by HMAC challenge. Neither the token nor the job id is ever sent.

use std::path::Path;

use aws_lc_rs::hmac;
use devd_client::Error;
use devd_core::{Env, InputError, bail_input};
use devd_transport::read_limited;

const TOKEN_VARIABLE: &str = "DEVD_TOKEN";
const MAX_TOKEN_BYTES: u64 = 4 << 10;

pub(crate) type Nonce = [u8; 16];

/// A secret that the ranks of a job share. It has no `Debug` or `Display`, so it cannot be logged.
#[derive(Clone)]
pub struct Token(Vec<u8>);

impl Token {
    /// Reads the token from `path` if given, or else from `DEVD_TOKEN`. Surrounding whitespace is
    /// ignored. An empty variable is no token, and an empty file is an error.
    pub fn load(path: Option<&Path>, env: &Env) -> Result<Option<Self>, InputError> {
        let Some(path) = path else {
            return Ok(env.get_non_empty(TOKEN_VARIABLE).map(|token| Self(token.into())));
        };
        match read_limited(path, MAX_TOKEN_BYTES)?.trim_ascii() {
            [] => bail_input!("invalid_token", "--token-file {path:?} is empty"),
            token => Ok(Some(Self(token.into()))),
        }
    }
}

/// The side that computes a proof. It is signed, so that a proof cannot be reflected.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Participant,
    Coordinator,
}

/// The values of one handshake that both proofs cover.
#[derive(Clone, Copy)]
pub(crate) struct Transcript {
    /// The index in the port sequence, so that a service on one port cannot relay to another.
    pub port_index: usize,
    pub coordinator_nonce: Nonce,
    pub participant_nonce: Nonce,
}

impl Transcript {
    fn encode(&self, role: Role) -> Vec<u8> {
        let header = [role as u8, self.port_index as u8];
        [&header[..], &self.coordinator_nonce, &self.participant_nonce].concat()
    }
}

/// The key of one job.
#[derive(Clone)]
pub(crate) struct JobKey(hmac::Key);

impl JobKey {
    pub(crate) fn derive(token: Option<&Token>, job_id: &str) -> Self {
        let secret = token.map_or(&b"devd join without a token"[..], |token| &token.0);
        let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), job_id.as_bytes());
        Self(hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()))
    }

    pub(crate) fn compute_proof(&self, role: Role, transcript: &Transcript) -> Vec<u8> {
        hmac::sign(&self.0, &transcript.encode(role)).as_ref().into()
    }

    /// Compares in constant time.
    pub(crate) fn verify_proof(&self, role: Role, transcript: &Transcript, proof: &[u8]) -> bool {
        hmac::verify(&self.0, &transcript.encode(role), proof).is_ok()
    }
}

/// Returns bytes from the kernel's random number generator.
pub(crate) fn generate_random_bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::internal("generate random bytes", error.to_string()))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_is_valid_only_for_its_token_job_role_port_and_nonces() {
        let [token, other_token] = ["a", "b"].map(|secret| Token(secret.into()));
        let key = JobKey::derive(Some(&token), "job");
        let transcript =
            Transcript { port_index: 0, coordinator_nonce: [1; 16], participant_nonce: [2; 16] };
        let proof = key.compute_proof(Role::Participant, &transcript);
        assert!(key.verify_proof(Role::Participant, &transcript, &proof));

        assert!(!key.verify_proof(Role::Coordinator, &transcript, &proof));
        assert!(!key.verify_proof(Role::Participant, &transcript, &[]));
        for (token, job_id) in [(None, "job"), (Some(&other_token), "job"), (Some(&token), "job2")]
        {
            assert!(!JobKey::derive(token, job_id).verify_proof(
                Role::Participant,
                &transcript,
                &proof
            ));
        }
        for other in [
            Transcript { port_index: 1, ..transcript },
            Transcript { coordinator_nonce: [3; 16], ..transcript },
            Transcript { participant_nonce: [3; 16], ..transcript },
        ] {
            assert!(!key.verify_proof(Role::Participant, &other, &proof));
        }
    }
}
