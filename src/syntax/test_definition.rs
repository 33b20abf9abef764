//! The type that describes a test or a doctest in the source.

/// One test as the source declares it. A runner may report it as several cases.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TestDefinition {
    /// The enclosing modules, classes or suites within the file whose names are literal.
    pub containers: Vec<String>,
    /// `None` if the name is computed at run time.
    pub name: Option<String>,
    /// Covers the test's tokens and attributes, and whatever on its containers can disable it.
    /// Independent of comments and formatting.
    pub digest: String,
}

impl TestDefinition {
    /// Returns the containers and the name, unless the name is computed.
    pub fn to_qualified_name(&self) -> Option<(&[String], &str)> {
        Some((&self.containers, self.name.as_deref()?))
    }
}
