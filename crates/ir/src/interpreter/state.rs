//! Runs the ops that are an [`Access`] to a variable or a table.

use super::{Datum, Interpreter};
use crate::OpId;
use crate::interfaces::Access;
use crate::tensor::{DType, Error, Result, Tensor, Term};

impl Interpreter<'_> {
    pub(super) fn access(
        &mut self,
        op: OpId,
        access: Access,
        operands: &[Datum],
    ) -> Result<Vec<Datum>> {
        let Some((Datum::Handle(name), given)) = operands.split_first() else {
            let name = self
                .ir
                .resource_name(op)
                .ok_or(Error::Invalid("a handle is needed here".into()))?;
            return Ok(vec![Datum::Handle(name.into())]);
        };
        let given =
            given.iter().map(|datum| datum.tensor().cloned()).collect::<Result<Vec<_>>>()?;
        let unset = || Error::Invalid(format!("nothing has been stored in '{name}'"));
        let held = self.resources.get(name).map(Vec::as_slice);
        let found = match (access, held, &given[..]) {
            (Access::Write, ..) => {
                self.resources.insert(name.clone(), given);
                return Ok(Vec::new());
            }
            (Access::Read, Some([value]), []) => value.clone(),
            (Access::Count, held, []) => Tensor::scalar(
                DType::I64,
                held.map_or(0, |table| table.first().map_or(0, Tensor::len)) as i64,
            ),
            (Access::Find, Some([keys, values]), [wanted, default]) => {
                let [keys, values, wanted, default] =
                    [keys, values, wanted, default].map(|operand| Term::from(operand.clone()));
                wanted.look_up(&keys, &values, &default)?.tensor()?.clone()
            }
            _ => return Err(unset()),
        };
        Ok(vec![Datum::Tensor(found)])
    }
}
