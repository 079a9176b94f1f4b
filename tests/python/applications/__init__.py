"""Two small shops on one schema, which know nothing of snapflight. Each has `handle(database_url, number)`."""

SCHEMA = """
    create table customer (id int auto_increment primary key, email varchar(40) not null unique, credit decimal(8,2));
    create table purchase (
        id int auto_increment primary key, customer_id int not null, total decimal(8,2) not null, details json,
        foreign key (customer_id) references customer (id) on delete cascade);
    insert customer (email, credit) values ('ann@example.com', 100), ('bo@example.com', 30)
"""
