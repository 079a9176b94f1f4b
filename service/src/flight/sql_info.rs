//! What Flight SQL clients are told about the server. JDBC asks for much of it, and fails on what is missing.

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Nullable, Searchable, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity, SqlSupportedTransaction, XdbcDataType,
};

/// The answers to GetSqlInfo.
pub fn server() -> Result<SqlInfoData> {
    let mut info = SqlInfoDataBuilder::new();
    let texts = [
        (SqlInfo::FlightSqlServerName, "snapflight"),
        (SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlInfo::SqlIdentifierQuoteChar, "`"),
        (SqlInfo::SqlSearchStringEscape, "\\"),
        (SqlInfo::SqlExtraNameCharacters, "$"),
        (SqlInfo::SqlSchemaTerm, "database"),
        (SqlInfo::SqlCatalogTerm, "source"),
        (SqlInfo::SqlProcedureTerm, "procedure"),
    ];
    texts.into_iter().for_each(|(name, value)| info.append(name, value));
    let supported = [
        SqlInfo::SqlDdlTable,
        SqlInfo::FlightSqlServerSql,
        SqlInfo::SqlAllTablesAreSelectable,
        SqlInfo::SqlCatalogAtStart,
        SqlInfo::SqlNullPlusNullIsNull,
        SqlInfo::SqlSupportsColumnAliasing,
        SqlInfo::SqlSupportsTableCorrelationNames,
        SqlInfo::SqlSupportsExpressionsInOrderBy,
        SqlInfo::SqlSupportsOrderByUnrelated,
        SqlInfo::SqlSupportsLikeEscapeClause,
        SqlInfo::SqlCorrelatedSubqueriesSupported,
    ];
    supported.into_iter().for_each(|name| info.append(name, true));
    let unsupported = [
        SqlInfo::FlightSqlServerSubstrait,
        SqlInfo::FlightSqlServerCancel,
        SqlInfo::SqlDdlCatalog,
        SqlInfo::SqlDdlSchema,
        SqlInfo::FlightSqlServerReadOnly,
        SqlInfo::SqlTransactionsSupported,
        SqlInfo::SqlSavepointsSupported,
        SqlInfo::SqlBatchUpdatesSupported,
        SqlInfo::SqlNamedParametersSupported,
        SqlInfo::SqlStoredProceduresSupported,
        SqlInfo::SqlSelectForUpdateSupported,
        SqlInfo::SqlSupportsDifferentTableCorrelationNames,
    ];
    unsupported.into_iter().for_each(|name| info.append(name, false));
    for name in [
        SqlInfo::SqlKeywords,
        SqlInfo::SqlNumericFunctions,
        SqlInfo::SqlStringFunctions,
        SqlInfo::SqlSystemFunctions,
        SqlInfo::SqlDatetimeFunctions,
    ] {
        info.append(name, Vec::<String>::new());
    }
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::SqlNullOrdering, SqlNullOrdering::SqlNullsSortedLow as i32);
    for name in [SqlInfo::SqlIdentifierCase, SqlInfo::SqlQuotedIdentifierCase] {
        info.append(name, SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32);
    }
    info.build()
}

/// The answers to GetXdbcTypeInfo.
pub fn types() -> Result<XdbcTypeInfoData> {
    let all = [
        ("INT", XdbcDataType::XdbcInteger),
        ("BIGINT", XdbcDataType::XdbcBigint),
        ("DECIMAL", XdbcDataType::XdbcDecimal),
        ("FLOAT", XdbcDataType::XdbcReal),
        ("DOUBLE", XdbcDataType::XdbcDouble),
        ("DATE", XdbcDataType::XdbcDate),
        ("DATETIME", XdbcDataType::XdbcTimestamp),
        ("TEXT", XdbcDataType::XdbcVarchar),
        ("BLOB", XdbcDataType::XdbcVarbinary),
        ("BOOLEAN", XdbcDataType::XdbcBit),
    ];
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type) in all {
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            nullable: Nullable::NullabilityNullable,
            searchable: Searchable::Full,
            case_sensitive: data_type == XdbcDataType::XdbcVarchar,
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}
