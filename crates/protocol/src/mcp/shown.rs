//! What the client is shown of the server's list of tools.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde_json::value::RawValue;

use super::permissions;
use super::registry::Registry;
use super::session::McpSession;
use crate::gate::Gate;
use crate::vocabulary::Caller;
use crate::wire::{Message, Object, Page};
use countersign_policy::policy::Policy;

#[derive(Debug, Default)]
pub(super) struct ShownTools {
    /// The names in the listing that the client is reading, each with the cursor of its page.
    pages: BTreeMap<String, Option<String>>,
    /// The tools that the policy kept from the client.
    hidden: BTreeSet<String>,
    user: Option<String>,
}

impl ShownTools {
    pub(super) fn to(caller: Option<&Caller>) -> Self {
        Self { user: caller.map(|caller| caller.name().to_owned()), ..Self::default() }
    }

    /// Registers the tools on the page at `cursor`. Returns the response without those that collide or are denied
    /// outright, which is the same line if there are none.
    pub(super) fn filter_page(
        &mut self,
        gate: &mut Gate,
        session: &McpSession,
        registry: &mut Registry,
        cursor: &Option<String>,
        response: &Message,
    ) -> Bytes {
        let Page { rest: mut page, items } = Page::read(response.raw_result().unwrap_or("{}"), "tools");
        if cursor.is_none() {
            self.pages.clear();
        }
        let listed: Vec<_> = items.into_iter().map(RawValue::get).collect();
        let mut tools = Vec::with_capacity(listed.len());
        let mut on_page = BTreeSet::new();
        for json in &listed {
            let tool = Object::lenient(Some(json));
            let Some(name) = tool.get::<String>("name") else { continue };
            let first_page_with_it = self.pages.entry(name.clone()).or_insert_with(|| cursor.clone());
            if first_page_with_it == cursor && on_page.insert(name.clone()) {
                tools.push((name, *json, tool));
            } else {
                registry.report_collision(gate, &name, None);
            }
        }
        let is_last = response.raw_result().is_some() && page.text("nextCursor").is_none();
        registry.register(tools.iter().map(|(name, json, _)| (&**name, *json)), cursor.is_none() && is_last);
        let collisions = session.policy(gate).settings().collisions;
        registry.report_collisions(gate, collisions);
        self.hidden = self.denied_outright(session.policy(gate), registry);
        let visible = tools.into_iter().filter(|(name, ..)| !self.hidden.contains(name));
        let mut shown: Vec<_> = visible
            .filter_map(|(name, json, mut tool)| match registry.shown_as(&name, collisions)? {
                same if same == name => Some(Cow::Borrowed(json)),
                other => {
                    tool.set("name", other);
                    Some(Cow::Owned(tool.to_json()))
                }
            })
            .collect();
        if is_last && permissions::is_offered(gate, session, registry) {
            shown.push(permissions::definition().to_string().into());
        }
        // A shared cache must not give one caller's listing to another.
        let is_shared =
            self.user.is_some() && page.text("cacheScope").is_some_and(|scope| scope != "private");
        if is_shared && session.policy(gate).has_conditions() {
            page.set("cacheScope", "private");
        } else if shown == listed {
            return response.line.clone();
        }
        page.set_items("tools", &shown);
        response.changed(|envelope| envelope.set_raw("result", page.to_json()))
    }

    /// Whether `policy` hides other tools than were hidden when the client listed them.
    pub(super) fn are_outdated(&self, policy: &Policy, registry: &Registry) -> bool {
        !self.pages.is_empty() && self.hidden != self.denied_outright(policy, registry)
    }

    fn denied_outright(&self, policy: &Policy, registry: &Registry) -> BTreeSet<String> {
        let is_hidden = |name: &&String| policy.hides(&registry.bare_call(name), self.user.as_deref());
        registry.names().filter(is_hidden).cloned().collect()
    }
}
