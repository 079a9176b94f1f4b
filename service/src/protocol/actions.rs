//! The names of Flight's actions, each with the description that ListActions gives.

use strum::{EnumIter, EnumMessage, EnumString, IntoStaticStr};

#[derive(Clone, Copy, EnumIter, EnumMessage, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ActionName {
    #[strum(message = r#"Names the present log version. Body: {"name": text, "ceiling": optional instant}"#)]
    CreatePin,
    #[strum(message = "Lists the pins")]
    ListPins,
    #[strum(message = r#"Removes a pin. Body: {"name": text}"#)]
    DropPin,
    #[strum(message = r#"Reads the inputs that have rejects again. Body: {"file": optional text}"#)]
    RetryRejects,
    #[strum(message = r#"Accepts the loss of rejected events. Body: {"file": optional text}"#)]
    DismissRejects,
    #[strum(message = r#"Moves a stream past the rows that were read. Body: {"token": text}"#)]
    CommitStream,
    #[strum(
        message = r#"Removes a key from every answer, and from the log. Body: {"table": text, "key": as for history}"#
    )]
    Erase,
    #[strum(serialize = "CreatePreparedStatement", message = "Flight SQL")]
    CreatePreparedStatement,
    #[strum(serialize = "ClosePreparedStatement", message = "Flight SQL")]
    ClosePreparedStatement,
    #[strum(serialize = "SetSessionOptions", message = "Flight SQL")]
    SetSessionOptions,
    #[strum(serialize = "CloseSession", message = "Flight SQL")]
    CloseSession,
}

impl ActionName {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
