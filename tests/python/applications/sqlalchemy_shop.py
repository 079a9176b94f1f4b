from decimal import Decimal

from sqlalchemy import JSON, ForeignKey, NullPool, create_engine, delete, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Model(DeclarativeBase):
    pass


class Customer(Model):
    __tablename__ = "customer"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]
    credit: Mapped[Decimal]


class Purchase(Model):
    __tablename__ = "purchase"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"))
    total: Mapped[Decimal]
    details: Mapped[dict] = mapped_column(JSON)


def handle(database_url, number):
    url = database_url.replace("mysql:", "mysql+pymysql:")
    engine = create_engine(url, poolclass=NullPool, connect_args={"ssl_disabled": True})
    with Session(engine) as session, session.begin():
        newcomer = Customer(email=f"new{number}@example.com", credit=Decimal(number))
        session.add(newcomer)
        session.flush()
        session.add(Purchase(customer_id=newcomer.id, total=Decimal("9.95"), details={"first": True}))
        deepest_in_debt = select(Customer.id).where(Customer.credit < -40).order_by(Customer.credit, Customer.id)
        session.execute(delete(Customer).where(Customer.id == session.scalar(deepest_in_debt.limit(1))))
        spending = select(Customer.email, func.sum(Purchase.total)).join(Purchase).group_by(Customer.id)
        return newcomer.id, session.execute(spending.order_by(Customer.id)).all()
