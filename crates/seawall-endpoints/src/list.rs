//! The endpoints of a set, which can change while calls are in flight.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use seawall_core::{
    __private::sync::Mutex, ConfigError, KeyHash, config::require, context::EndpointId,
};

use crate::{Endpoint, health::Health, target::Target};

const MAX_ENDPOINTS: usize = 10_000;

#[derive(Default)]
pub(crate) struct List {
    pub(crate) members: Vec<Arc<Member>>,
    /// The base paths at each origin that has any.
    bases: HashMap<KeyHash, Vec<String>>,
}

/// Leaves out the base paths, which some services use as keys.
impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.members).finish()
    }
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) id: EndpointId,
    pub(crate) target: Target,
    pub(crate) health: Arc<Mutex<Health>>,
}

impl List {
    /// Checks `endpoints`. Those whose URL is in `previous` keep their state.
    pub(crate) fn new(endpoints: &[Endpoint], previous: &Self) -> Result<Self, ConfigError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        require(!endpoints.is_empty(), "urls", "must have at least one endpoint")?;
        let rule = format!("must have at most {MAX_ENDPOINTS} endpoints");
        require(endpoints.len() <= MAX_ENDPOINTS, "urls", &rule)?;
        let (mut list, known) = (Self::default(), previous.by_url());
        // One URL may be listed several times with other headers, as for a second account.
        let mut twins = HashMap::<_, Vec<usize>>::new();
        for (place, endpoint) in endpoints.iter().enumerate() {
            let path = format!("urls[{place}]");
            let target = Target::new(endpoint).map_err(|error| error.within(&path))?;
            let twins = twins.entry((target.key, target.base.clone())).or_default();
            if let Some(twin) =
                twins.iter().find(|&&it| list.members[it].target.headers == target.headers)
            {
                return Err(ConfigError::new(path, format!("is the same as urls[{twin}]")));
            }
            let kept = known.get(&(target.key, &*target.base)).and_then(|it| it.get(twins.len()));
            let (id, health) = match kept {
                Some(kept) => (kept.id, kept.health.clone()),
                None => (EndpointId(NEXT_ID.fetch_add(1, Relaxed)), Arc::default()),
            };
            twins.push(place);
            if !target.base.is_empty() {
                list.bases.entry(target.key).or_default().push(target.base.clone());
            }
            list.members.push(Arc::new(Member { id, target, health }));
        }
        Ok(list)
    }

    fn by_url(&self) -> HashMap<(KeyHash, &str), Vec<&Member>> {
        let mut by_url = HashMap::<_, Vec<_>>::new();
        for member in &self.members {
            by_url.entry((member.target.key, &*member.target.base)).or_default().push(&**member);
        }
        by_url
    }

    /// The length of the longest base at `origin` that `path` lies under, or 0.
    #[inline]
    pub(crate) fn base_len(&self, origin: impl FnOnce() -> KeyHash, path: &str) -> usize {
        if self.bases.is_empty() {
            return 0;
        }
        let is_under = |base: &&String| {
            path.strip_prefix(*base).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let bases = self.bases.get(&origin()).into_iter().flatten();
        bases.filter(is_under).map(String::len).max().unwrap_or(0)
    }
}
