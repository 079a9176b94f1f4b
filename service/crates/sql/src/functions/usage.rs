//! How a function is called. One line says it for the planner, for error messages and for the manual.

/// A line such as `substring|substr(text, start[, length])`. Bars part the names, brackets hold what may be left out,
/// and `...` stands for any number of further arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Usage(pub &'static str);

impl Usage {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.split('(').next().unwrap_or_default().split('|')
    }

    pub fn name(self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    /// What stands between the parentheses.
    pub fn parameters(self) -> &'static str {
        self.0.split_once('(').map_or("", |(_, rest)| rest.trim_end_matches(')'))
    }

    pub fn accepts(self, arguments: usize) -> bool {
        let count = |list: &str| list.split(',').filter(|name| name.contains(char::is_alphabetic)).count();
        let all = self.parameters();
        let required = all.split('[').next().unwrap_or_default();
        arguments >= count(required) && (all.contains("...") || arguments <= count(all))
    }
}
