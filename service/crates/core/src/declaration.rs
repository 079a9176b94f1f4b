//! A column's type as MySQL declares it, with the limits that its [`ColumnType`] leaves out.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::column_type::ColumnType;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Declaration {
    /// The type's name in lower case, as `SHOW CREATE TABLE` gives it. `BOOL` is `tinyint`, and `NUMERIC` is `decimal`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The numbers in the type's parentheses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unsigned: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub zerofill: bool,
    /// The character set of a text type in lower case, where it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charset: Option<String>,
    /// The collation that the column's own clause gives it, in lower case. A character set's name stands for its default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// The labels of an `ENUM` or a `SET`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub not_null: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub auto_increment: bool,
    /// The constant default of a column that allows nulls, as MySQL prints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

impl Declaration {
    /// A nullable column of a type such as `INT UNSIGNED` or `national varchar`, which is given without parentheses.
    pub fn of_type(words: &str) -> Self {
        let words = words.to_ascii_lowercase();
        let words: Vec<&str> = words.split([' ', '(']).collect();
        let has = |word: &str| words.contains(&word);
        let is_national = matches!(words[0], "national" | "nchar" | "nvarchar");
        let type_name = match words[0] {
            "bool" | "boolean" | "int1" => "tinyint",
            "int2" => "smallint",
            "middleint" | "int3" => "mediumint",
            "integer" | "int4" => "int",
            "int8" | "serial" => "bigint",
            "numeric" | "dec" | "fixed" => "decimal",
            "float4" => "float",
            "real" | "float8" => "double",
            "long" if has("varbinary") => "mediumblob",
            "long" => "mediumtext",
            "nvarchar" => "varchar",
            "char" | "character" | "national" | "nchar" if has("varying") || has("varchar") => "varchar",
            "character" | "national" | "nchar" => "char",
            "geomcollection" => "geometrycollection",
            other => other,
        };
        Self {
            type_name: type_name.to_owned(),
            unsigned: has("unsigned") || has("zerofill") || has("serial"),
            zerofill: has("zerofill"),
            charset: is_national.then(|| "utf8mb3".to_owned()),
            not_null: has("serial"),
            auto_increment: has("serial"),
            ..Self::default()
        }
    }

    pub fn set_charset(&mut self, name: &str) {
        let name = name.to_ascii_lowercase();
        self.charset = Some(if name == "utf8" { "utf8mb3".to_owned() } else { name });
    }

    pub fn is(&self, type_name: &str) -> bool {
        self.type_name == type_name
    }

    pub fn has_labels(&self) -> bool {
        self.is("enum") || self.is("set")
    }

    /// `None` for a type that is not known.
    pub fn column_type(&self) -> Option<ColumnType> {
        let name = if self.unsigned { format!("{} unsigned", self.type_name) } else { self.type_name.clone() };
        let column_type = ColumnType::of_mysql(&name, self.length, self.scale)?;
        let holds_bytes = self.charset.as_deref() == Some("binary") && !self.has_labels();
        if column_type == ColumnType::Text && holds_bytes {
            return Some(ColumnType::Binary);
        }
        Some(column_type)
    }

    /// The values of an integer type. `YEAR` has gaps, and so no range.
    pub fn integer_range(&self) -> Option<RangeInclusive<i128>> {
        let bits = match self.type_name.as_str() {
            "tinyint" => 8,
            "smallint" => 16,
            "mediumint" => 24,
            "int" => 32,
            "bigint" => 64,
            _ => return None,
        };
        Some(if self.unsigned { 0..=(1 << bits) - 1 } else { -(1 << (bits - 1))..=(1 << (bits - 1)) - 1 })
    }

    /// The most characters of a `CHAR` or `VARCHAR`, or bytes of a `BINARY` or `VARBINARY`.
    pub fn stated_length(&self) -> Option<u32> {
        match self.type_name.as_str() {
            "char" | "binary" => Some(self.length.unwrap_or(1)),
            "varchar" | "varbinary" => self.length,
            _ => None,
        }
    }

    /// The bytes that a `TEXT` or `BLOB` type is sure to hold.
    pub fn byte_capacity(&self) -> Option<u64> {
        let bits = match self.type_name.as_str() {
            "tinytext" | "tinyblob" => 8,
            // With a length, MySQL picks the smallest of these types that holds it.
            "text" | "blob" if self.length.is_some_and(|length| length < 256) => 8,
            "text" | "blob" => 16,
            "mediumtext" | "mediumblob" => 24,
            "longtext" | "longblob" => 32,
            _ => return None,
        };
        Some((1 << bits) - 1)
    }
}
